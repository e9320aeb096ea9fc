"""Every command and Python entry point as a user runs it, on a small input and on a large one."""

from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.bench import Bench
from tools.benchmark.table import Row

METHODS = ("custom", "cascade", "integral", "iterative", "sppnet", "rcnn", "best", "fast")
PHOTO_COUNTS = {"small": 30, "large": 3000}  # a large set is ten times the usual few hundred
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
    """In fp32. A third as many photos are evaluated and predicted as are trained on, and a video has as many frames."""
    options, lines = bench.options, {}
    for size in options.sizes:
        folder, count = bench.folder / size, max(PHOTO_COUNTS["small"], PHOTO_COUNTS[size] // options.shrink)
        for part, photos in (("train", count), ("val", count // 3), ("watched", 10)):
            bench.call("workload.copy_some", bench.photos, photos, folder / part)
        bench.call("workload.write_video", bench.photos, count // 3, folder / "video.mp4")
        network = folder / "custom/last.pt" if size == "small" else bench.checkpoint(options.backbones[0])
        lines[size] = _lines(folder, options.device, network)
    for work in lines[options.sizes[0]]:
        sides = {
            f"{size} input": bench.python(*lines[size][work], cache=bench.folder / size / "cache") for size in lines
        }
        yield Row(work, sides)


def _lines(folder: Path, device: str, network: Path) -> dict[str, list[object]]:
    """Arguments for Python, in order: later ones read the checkpoint, results and cached proposals of earlier ones."""
    train, val, watched = (folder / part / "labels.json" for part in ("train", "val", "watched"))
    checkpoint, fast, graph = folder / "custom/last.pt", folder / "fast/last.pt", folder / "fast.onnx"
    results, photos, video = folder / "eval/coco_results.json", val.parent, folder / "video.mp4"
    runtime = [f"device={device}", "precision=fp32"]
    data = [f"data.train={train}", f"data.val={watched}"]
    training = [*data, *runtime, f"train.steps={STEPS}", "train.validations=1"]
    lines: dict[str, list[object]] = {
        "`propose`": ["propose", train.parent, "--out", folder / "proposals.npz"],
        "`check`": ["check", "custom", *data],
        **{f"`train {name}`": ["train", name, *training, f"output_dir={folder / name}"] for name in METHODS},
        "`audit fast`": ["audit", "fast", *training, "--out", folder / "audit"],
        **{
            f"`refit {solver}`": ["refit", solver, checkpoint, *runtime, "--out", folder / f"{solver}.pt"]
            for solver in ("ridge", "svm", "box")
        },
        "`eval`, with its report": ["eval", checkpoint, *runtime, f"data.val={val}", "--out", results.parent],
        "`compress` (small: `custom`; large: the paper's head)": ["compress", network, "--out", folder / "svd.pt"],
        "`export` of the same": ["export", network, "--out", folder / "classic.onnx"],
        "`export` of `fast`": ["export", fast, "--out", graph],
        "`export --int8` of `best`": ["export", folder / "best/last.pt", "--int8", "--out", folder / "int8.onnx"],
        "`predict` with `custom`": ["predict", checkpoint, photos, *runtime, "--out", folder / "by_custom"],
        "`predict` with `fast`": ["predict", fast, photos, *runtime, "--out", folder / "by_fast"],
        "`predict --labels`": ["predict", fast, photos, *runtime, "--labels", "yolo", "--out", folder / "labelled"],
        "`predict` with `fast.onnx`": ["predict", graph, photos, "--out", folder / "by_graph"],
        "`predict` with `fast.onnx`, on 720p video": ["predict", graph, video, "--out", folder / "on_video"],
        "`score`": ["score", val, results],
    }
    programs: dict[str, list[object]] = {
        "The floor: importing torch, torchvision and timm": ["import timm"],
        "pycocotools on the same results": [PYCOCOTOOLS, val, results],
        "`fastrcnn.evaluate`": [EVALUATE, checkpoint, *runtime, f"data.val={val}"],
        "`Detector.predict` on each photo": [DETECTOR, checkpoint, photos, *runtime],
    }
    return {work: ["-m", "fastrcnn", *line] for work, line in lines.items()} | {
        work: ["-c", f"import sys\n{code}", *arguments] for work, (code, *arguments) in programs.items()
    }
