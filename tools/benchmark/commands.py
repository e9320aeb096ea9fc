"""Every command and Python entry point as a user runs it, on a small input and on a large one."""

from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.bench import Bench
from tools.benchmark.table import Row

METHODS = ("custom", "cascade", "integral", "iterative", "sppnet", "rcnn", "best")
SMALL, LARGE = "small input", "large input"
STEPS = 30
PYCOCOTOOLS = """
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
labels = COCO(sys.argv[1])
scorer = COCOeval(labels, labels.loadRes(sys.argv[2]), "bbox")
scorer.evaluate(), scorer.accumulate()
"""
EVALUATE = "import fastrcnn; fastrcnn.evaluate(sys.argv[1], sys.argv[2:])"
DETECTOR = """
import fastrcnn, pathlib
detector = fastrcnn.Detector.load(sys.argv[1], sys.argv[3:])
for photo in pathlib.Path(sys.argv[2]).glob("[0-9]*"):
    detector.predict(photo)
"""


def commands(bench: Bench) -> Iterator[Row]:
    """A large set is ten times the usual few hundred photos. For `compress` and `export`, the input is a network."""
    counts = {SMALL: 30, LARGE: max(30, 3000 // bench.options.shrink)}
    folders = {size: bench.folder / size.replace(" ", "-") for size in counts}
    for size, folder in folders.items():
        for part, count in (("train", counts[size]), ("val", counts[size] // 3), ("watched", 10)):
            bench.call("workload.copy_some", bench.photos, count, folder / part)
    yield Row("The floor: importing torch, torchvision and timm", {SMALL: bench.python("-c", "import timm")})
    lines = {size: _on_photos(folders[size], bench.options.device) for size in counts}
    for work in lines[SMALL]:
        yield Row(work, {size: bench.python(*lines[size][work], cache=folders[size] / "cache") for size in counts})
    backbone = bench.options.backbones[0]
    networks = {SMALL: folders[SMALL] / "custom/last.pt", LARGE: bench.checkpoint(backbone)}
    for work, name in (("compress", "compressed.pt"), ("export", "model.onnx")):
        sides = {size: bench.fastrcnn(work, networks[size], "--out", folders[size] / name) for size in counts}
        yield Row(f"`{work}` of `custom` and of {backbone}", sides)


def _on_photos(folder: Path, device: str) -> dict[str, list[object]]:
    """Arguments for Python, in order: later ones read the checkpoint, results and cached proposals of earlier ones."""
    train, val, watched = (folder / part / "labels.json" for part in ("train", "val", "watched"))
    checkpoint, results, on_device = folder / "custom/last.pt", folder / "eval/coco_results.json", f"device={device}"
    data = [f"data.train={train}", f"data.val={watched}"]
    training = [*data, on_device, f"train.steps={STEPS}", "train.validations=1"]
    lines: dict[str, list[object]] = {
        "`propose`": ["propose", train.parent, "--out", folder / "proposals.npz"],
        "`check`": ["check", "custom", *data],
        **{f"`train {name}`": ["train", name, *training, f"output_dir={folder / name}"] for name in METHODS},
        **{
            f"`refit {solver}`": ["refit", solver, checkpoint, on_device, "--out", folder / f"{solver}.pt"]
            for solver in ("ridge", "svm", "box")
        },
        "`eval`, with its report": ["eval", checkpoint, on_device, f"data.val={val}", "--out", results.parent],
        "`predict`": ["predict", checkpoint, val.parent, on_device, "--out", folder / "predicted"],
        "`score`": ["score", val, results],
    }
    programs = {
        "pycocotools on the same results": [PYCOCOTOOLS, val, results],
        "`fastrcnn.evaluate`": [EVALUATE, checkpoint, on_device, f"data.val={val}"],
        "`Detector.predict` on each photo": [DETECTOR, checkpoint, val.parent, on_device],
    }
    return {work: ["-m", "fastrcnn", *line] for work, line in lines.items()} | {
        work: ["-c", f"import sys\n{code}", *arguments] for work, (code, *arguments) in programs.items()
    }
