import pytest
import yaml

from fastrcnn.config.loading import BUNDLED, as_plain_data, flatten, load_config
from fastrcnn.config.schema import Config
from tools.write_reference import editor_schema, generated_files, reference


@pytest.fixture(scope="module")
def validator():
    return pytest.importorskip("jsonschema").Draft202012Validator(editor_schema())


def test_the_generated_files_are_current():
    for path, text in generated_files().items():
        assert path.read_text(encoding="utf-8") == text, "Run: python tools/write_reference.py"


def test_the_reference_lists_every_key():
    text = reference()
    assert [key for key in flatten(as_plain_data(Config())) if f"| `{key}` |" not in text] == []


def test_the_schema_accepts_the_bundled_configs_as_written_and_as_resolved(validator):
    for path in BUNDLED.rglob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text(encoding="utf-8")))
        validator.validate(as_plain_data(load_config(path)))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("{extends: custom, data: {train: a.json, val: [b.json, {path: c.json, images: d}]}}", True),
        ("{data: {val: {images: d}, classes: cat}, images: {short_sides: 480}, test: {stages: 2}}", True),
        ("{train.steps: 5, model: {box.loss: l2}, sampling: }", True),
        ("train: {step: 5}", False),
        ("trian.steps: 5", False),
        ("images: {short_sides: [4]}", False),
        ("test: {stages: [1, 2, 3]}", False),
        ("model: {box: {loss: l3}}", False),
    ],
)
def test_the_schema_judges_what_users_write(validator, text, valid):
    assert validator.is_valid(yaml.safe_load(text)) == valid
