import json

import pytest

from fastrcnn.config.loading import BUNDLED, changed_keys, load_config, override
from fastrcnn.errors import UserError
from tools.ablate import Row, Study, read_rows


def test_each_row_changes_its_baseline_and_each_ablation_config_has_a_row():
    rows = read_rows()
    for row in list(rows.values())[1:]:
        base = load_config(rows[row.base or "custom"].config)
        changed = override(load_config(row.config), row.train) if row.config else override(base, row.test)
        assert row.steps or changed_keys(base, changed)
        assert not row.base or list(rows).index(row.base) < list(rows).index(row.name)
    assert {f"ablations/{path.stem}" for path in (BUNDLED / "ablations").iterdir()} <= {r.config for r in rows.values()}


def test_a_study_goes_past_failures_skips_what_is_finished_and_refuses_other_settings(shapes, tmp_path):
    overrides = [f"data.train={shapes}", f"data.val={shapes}", "train.steps=2", "images.short_sides=32"]
    overrides += ["model.weights=random", "model.head_width=16", "model.stride=8", "proposals.limit=20"]
    listed = [
        Row("plain", "Plain", "", config="custom", train={"model.box.origin": "roi"}, seeds=2),
        Row("broken", "Broken", "", base="plain", test={"test.stages": 2}),
        Row("unregressed", "Unregressed", "", base="plain", test={"test.regress": False}),
    ]
    rows = {row.name: row for row in listed}
    assert not Study(tmp_path, overrides, rows).run(list(rows))

    lines = [[cell.strip() for cell in line.split("|")] for line in (tmp_path / "table.md").read_text().splitlines()]
    assert [line[1] for line in lines[2:7]] == ["`plain`", "`plain_2`", "", "`broken`", "`unregressed`"]
    assert lines[2][3] == f"{json.loads((tmp_path / 'plain/metrics.json').read_text())['coco_ap']:.3f}"
    assert "±" in lines[4][3]
    assert lines[5][3] == "failed"
    assert load_config(tmp_path / "plain_2/config.yaml").seed == 1
    assert load_config(tmp_path / "plain_2/config.yaml").model.box.origin == "roi"

    assert Study(tmp_path, overrides, rows).run(["plain"], seeds=[4])
    assert load_config(tmp_path / "plain_5/config.yaml").seed == 4
    assert "mean of 3 seeds" in (tmp_path / "table.md").read_text()

    (tmp_path / "plain/last.pt").unlink()  # so that running either row again would fail
    assert Study(tmp_path, overrides, rows).run(["plain", "unregressed"])
    with pytest.raises(UserError, match=r"train\.steps was 2, and is now 3"):
        Study(tmp_path, [*overrides, "train.steps=3"], rows).run(["plain"])
