"""Runs fastrcnn, the stock peer and the tuned peer in turn, each in a fresh process, and prints Markdown tables."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from fastrcnn.system.storage import write_json
from tools.benchmark.bench import Bench
from tools.benchmark.cases import DEFAULT_CASES, OPT_IN_CASES
from tools.benchmark.commands import PHOTO_COUNTS
from tools.benchmark.table import Row, markdown, progress_line

CASES = DEFAULT_CASES | OPT_IN_CASES
WITHOUT_PHOTOS = {"startup", "scale", "end_to_end"}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    add = parser.add_argument
    add("--voc", type=Path, metavar="SPLIT_FILE", help="labelled photos, such as VOC's ImageSets/Main/trainval.txt")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--only", nargs="+", choices=CASES, default=[*DEFAULT_CASES], help=f"run only if named: {[*OPT_IN_CASES]}")
    add("--repeats", type=int, default=3, help="timings of the slowest work, after a warm-up; quick work gets more")
    add("--json", type=Path, metavar="FILE", help="gets every timing, after each row")
    add("--photos", type=int, default=50, help="how many `search` runs on")
    add("--backbones", nargs="+", default=["vgg16.tv_in1k", "resnet18.tv_in1k"], help="timm's VGGs and ResNets")
    add("--weights", choices=["pretrained", "random"], default="pretrained", help="of those; random downloads nothing")
    add("--short-side", type=int, default=600, help="of the images in the step and detect cases")
    add("--train", type=Path, metavar="PATH", help="the training labels of `end_to_end`")
    add("--val", type=Path, metavar="PATH", help="the validation labels of `end_to_end`")
    add("--peer-steps", type=int, default=1000, metavar="N", help="how long the peer trains in `end_to_end`")
    add("--sizes", nargs="+", choices=PHOTO_COUNTS, default=[*PHOTO_COUNTS], help="of the inputs of `commands`")
    add("--shrink", type=int, default=1, metavar="N", help="divides the sizes of `scale` and `commands`, for a trial")
    options = parser.parse_args(arguments)
    if options.voc is None and set(options.only) - WITHOUT_PHOTOS:
        parser.error("these cases need --voc")
    if "end_to_end" in options.only and not (options.train and options.val):
        parser.error("end_to_end needs --train and --val")
    if min(options.repeats, options.photos, options.peer_steps, options.shrink) < 1:
        parser.error("--repeats, --photos, --peer-steps and --shrink must be at least 1")
    for path in filter(None, (options.voc, options.train, options.val)):
        if not path.exists():
            parser.error(f"{path} does not exist")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    rows: list[Row] = []
    with TemporaryDirectory(prefix="fastrcnn-benchmark-") as folder:
        bench = Bench(options, Path(folder))
        if set(options.only) - WITHOUT_PHOTOS:
            bench.lay_out_photos()
        try:
            for row in (row for name, case in CASES.items() if name in options.only for row in case(bench)):
                rows.append(row)
                print(progress_line(row), file=sys.stderr, flush=True)
                if options.json:
                    write_json(options.json, {"machine": bench.machine, "rows": [asdict(row) for row in rows]})
        finally:  # an interrupted run still shows what it measured
            print(markdown(bench.machine, rows))
    return int(any(side.error for row in rows for side in row.sides.values()))


if __name__ == "__main__":
    sys.exit(main())
