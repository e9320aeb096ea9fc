"""Times exported detectors beside YOLO in onnxruntime, from a photo's pixels to its final boxes.

    python -m tools.benchmark.deployed OURS.onnx... --yolo YOLO.onnx --images FOLDER

YOLO.onnx is Ultralytics' export with `dynamic=True`. Every photo is first brought to one size, which YOLO sees as it
is. Our graphs resize by their own settings, so give the `--size` that they choose too: 640 480 for a short side of 480.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from fastrcnn.data.images import find_images, load_image
from fastrcnn.ops.boxes import iou

Detect = Callable[[NDArray], object]
YOLO_STRIDE, YOLO_GREY, YOLO_THRESHOLD, YOLO_NMS_IOU, YOLO_LIMIT = 32, 114, 0.25, 0.7, 300  # Ultralytics' defaults


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow the next model
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def ours(session: onnxruntime.InferenceSession) -> Detect:
    return lambda pixels: session.run(None, {"image": pixels})


def yolo(session: onnxruntime.InferenceSession) -> Detect:
    def detect(pixels: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        batch, origin = letterbox(pixels)
        rows = session.run(None, {"images": batch})[0][0]  # centre, size, then each class's score, for each cell
        rows = rows[:, rows[4:].max(axis=0) > YOLO_THRESHOLD].T
        scores, labels = rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)
        centres, halves = rows[:, :2] - origin, rows[:, 2:4] / 2
        boxes = np.hstack([centres - halves, centres + halves])
        kept = nms(boxes + labels[:, None] * 2 * max(batch.shape), scores)
        return boxes[kept], scores[kept], labels[kept]

    return detect


def letterbox(pixels: NDArray) -> tuple[NDArray, tuple[int, int]]:
    """YOLO's input, and where the photo's corner lies in it."""
    down, across = (-side % YOLO_STRIDE for side in pixels.shape[:2])
    top, left = down // 2, across // 2
    padded = np.pad(pixels, ((top, down - top), (left, across - left), (0, 0)), constant_values=YOLO_GREY)
    batch = padded.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    batch /= 255
    return batch, (left, top)


def nms(boxes: NDArray, scores: NDArray) -> list[int]:
    pending = np.argsort(-scores)
    kept: list[int] = []
    while len(pending) and len(kept) < YOLO_LIMIT:
        best, rest = pending[0], pending[1:]
        kept.append(best)
        pending = rest[iou(boxes[rest], boxes[best]) <= YOLO_NMS_IOU]
    return kept


def time_in_turns(detectors: dict[Path, Detect], photos: list[NDArray]) -> dict[Path, tuple[float, float]]:
    """The median wall and CPU milliseconds a photo. Taking turns, all meet the same load on the machine."""
    walls: dict[Path, list[float]] = {path: [] for path in detectors}
    cpus: dict[Path, list[float]] = {path: [] for path in detectors}
    for detect in detectors.values():
        detect(photos[0])
    for pixels in photos:
        for path, detect in detectors.items():
            wall, cpu = time.perf_counter(), time.process_time()
            detect(pixels)
            walls[path].append(time.perf_counter() - wall)
            cpus[path].append(time.process_time() - cpu)
    return {path: (1000 * median(walls[path]), 1000 * median(cpus[path])) for path in detectors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", type=Path, nargs="+")
    parser.add_argument("--yolo", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--count", type=int, default=40, help="of photos")
    parser.add_argument("--threads", type=int, nargs="+", default=(1, 2))
    arguments = parser.parse_args()
    paths = find_images([arguments.images])[: arguments.count]
    photos = [np.asarray(load_image(path).resize(arguments.size)) for path in paths]
    print("| Model | Threads | Wall ms | CPU ms | Wall time ÷ YOLO's |\n|---|---|---|---|---|")
    for threads in arguments.threads:
        detectors = {path: ours(open_session(path, threads)) for path in arguments.graphs}
        detectors[arguments.yolo] = yolo(open_session(arguments.yolo, threads))
        times = time_in_turns(detectors, photos)
        for path, (wall, cpu) in times.items():
            print(f"| {path.name} | {threads} | {wall:.1f} | {cpu:.1f} | {wall / times[arguments.yolo][0]:.2f} |")


if __name__ == "__main__":
    main()
