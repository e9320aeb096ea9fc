import pytest

from fastrcnn.errors import UserError
from fastrcnn.system.safe_yaml import MAX_BYTES, parse_yaml, read_yaml

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def test_scalars_stay_as_typed_except_null():
    text = "a: [no, on, 007, 1e-3, 2020-01-01, 1:30, =, 'null', '']\n0: [null, ~]\nc:\nnull: x"
    expected = {"a": ["no", "on", "007", "1e-3", "2020-01-01", "1:30", "=", "null", ""], "0": [None, None]}
    assert parse_yaml(text, "x") == expected | {"c": None, "null": "x"}
    assert parse_yaml("# nothing", "x") is None


def test_aliases_are_copies_and_merges_yield_to_own_keys():
    result = parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\nc: *a", "x")
    assert result["b"] == {"x": "1", "y": "3"}
    assert result["c"] == result["a"] and result["c"] is not result["a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "a.yaml").write_text("name: é猫\r\n", encoding)
    assert read_yaml(tmp_path / "a.yaml") == {"name": "é猫"}


REFUSED = {
    "line 3: the key 'a' is repeated": "a: 1\nb: 2\na: 3",
    "line 2": "a: 1\n\tb: 2",
    "nesting": "[" * 100_000,
    "deeper": "&a [*a]",
    "aliases expanded": LAUGHS,
    "MiB": "#" * (MAX_BYTES + 1),
    "not allowed": "a: !!python/name:os.getcwd",
    "plain name": "[a]: 1",
    "UTF-8": b"a: \xe9",
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals_name_the_source_and_cause(words):
    with pytest.raises(UserError, match=f"my.yaml.*{words}"):
        parse_yaml(REFUSED[words], "my.yaml")


def test_missing_file(tmp_path):
    with pytest.raises(UserError, match="absent"):
        read_yaml(tmp_path / "absent.yaml")
