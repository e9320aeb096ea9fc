"""Every command as a user runs it, on a small input and on one ten times larger."""

from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.bench import Bench
from tools.benchmark.table import Row

METHODS = ("custom", "cascade", "integral", "iterative", "sppnet", "rcnn", "best")
SMALL, LARGE = "small input", "10× input"


def commands(bench: Bench) -> Iterator[Row]:
    """The inputs are photos, with one training step for each. For `compress` and `export` they are networks."""
    counts = {SMALL: max(2, bench.options.photos // 10), LARGE: max(2, bench.options.photos)}
    folders = {size: bench.folder / size.replace(" ", "-") for size in counts}
    for size, folder in folders.items():
        bench.call("workload.copy_some", bench.photos, counts[size], folder / "photos")
    yield Row("The floor: importing torch", {SMALL: bench.python("-c", "import torch")})
    yield Row("Importing torch, torchvision and timm", {SMALL: bench.python("-c", "import timm, torchvision")})
    lines = {size: _on_photos(folders[size], counts[size], bench.options.device) for size in counts}
    for work in lines[SMALL]:
        sides = {size: bench.fastrcnn(*lines[size][work], cache=folders[size] / "cache") for size in counts}
        yield Row(f"{work}, {counts[SMALL]} and {counts[LARGE]} photos", sides)
    backbone = bench.options.backbones[0]
    networks = {SMALL: folders[SMALL] / "custom/last.pt", LARGE: bench.checkpoint(backbone)}
    for work, name in (("compress", "compressed.pt"), ("export", "model.onnx")):
        sides = {size: bench.fastrcnn(work, networks[size], "--out", folders[size] / name) for size in counts}
        yield Row(f"{work}, `custom` and {backbone}", sides)


def _on_photos(folder: Path, steps: int, device: str) -> dict[str, list[object]]:
    """In order: `check` fills the proposal cache, and the later commands read what the earlier ones wrote."""
    photos, checkpoint, on_device = folder / "photos", folder / "custom/last.pt", f"device={device}"
    labels = photos / "labels.json"
    data = [f"data.train={labels}", f"data.val={labels}"]
    training = [*data, on_device, f"train.steps={steps}", "train.validations=1"]
    return {
        "propose": ["propose", photos, "--out", folder / "proposals.npz"],
        "check": ["check", "custom", *data],
        **{f"train {name}": ["train", name, *training, f"output_dir={folder / name}"] for name in METHODS},
        "eval with its report": ["eval", checkpoint, on_device, "--out", folder / "eval"],
        "score": ["score", labels, folder / "eval/coco_results.json"],
        "predict": ["predict", checkpoint, photos, on_device, "--out", folder / "predicted"],
        **{
            f"refit {solver}": ["refit", solver, checkpoint, on_device, "--out", folder / f"{solver}.pt"]
            for solver in ("ridge", "svm", "box")
        },
    }
