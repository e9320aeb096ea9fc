"""Makes the paths in a config absolute, so that a run's config and checkpoints work from any folder."""

from pathlib import Path
from typing import Any

GENERATED_SHAPES = "generated:shapes"  # as `data.train`: the quickstart's set, written to the cache folder

_INPUTS = {
    *(f"data.{split}{part}" for split in ("train", "val") for part in ("", ".path", ".images")),
    "proposals.train_file",
    "proposals.val_file",
    "model.weights",
    "model.detail_weights",
    "train.init_from",
}


def anchor_paths(value: Any, folder: Path, key: str = "") -> Any:
    """An input is looked for in `folder`, then in the working folder, which is where output goes."""
    if isinstance(value, dict):
        return {name: anchor_paths(inner, folder, f"{key}.{name}" if key else name) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [anchor_paths(inner, folder, key) for inner in value]
    is_keyword = value == GENERATED_SHAPES or (key.endswith("weights") and value in ("pretrained", "random"))
    if is_keyword or not isinstance(value, str | Path) or key not in {*_INPUTS, "output_dir"}:
        return value
    path = Path(value).expanduser()
    return str(folder / path if key in _INPUTS and (folder / path).exists() else path.absolute())
