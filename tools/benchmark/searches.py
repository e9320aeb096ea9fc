"""Our selective search and OpenCV's, on the same photos. Neither process loads torch for it."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fastrcnn.evaluation.recall import best_overlaps, proposal_recall
from fastrcnn.structures import Annotations, Boxes, LabelledSet
from fastrcnn.system.threads import map_ahead
from tools.benchmark.measurement import Measurement, peak_mb
from tools.benchmark.workload import read_photos


def ours(photos: Path, count: int) -> Measurement:
    from fastrcnn.data.images import load_image
    from fastrcnn.proposals.selective_search.search import selective_search

    return _time(lambda path: selective_search(load_image(path)), read_photos(photos).spread(count))


def opencv(photos: Path, count: int) -> Measurement:
    import cv2

    cv2.setNumThreads(1)  # so that a photo's work is all on the thread whose clock is read
    return _time(opencv_search, read_photos(photos).spread(count))


def opencv_search(path: Path, limit: int = 2000) -> Boxes:
    import cv2

    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.asarray(cv2.imread(str(path))))
    search.switchToSelectiveSearchFast()
    boxes = np.array(search.process()[:limit], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def _time(search: Callable[[Path], Boxes], labelled: LabelledSet) -> Measurement:
    """Each photo's time on its own core, decoding included, while all cores work."""

    def timed(image: Annotations) -> tuple[float, Boxes]:
        started = time.thread_time()
        boxes = search(image.path)
        return time.thread_time() - started, boxes

    search(labelled.images[0].path)
    seconds, found = zip(*map_ahead(timed, labelled.images), strict=True)
    recall = proposal_recall(labelled, list(map(best_overlaps, labelled.images, found)))
    figures = {"recall at 0.5": recall["recall50"], "at 0.7": recall["recall70"], "objects": recall["objects"]}
    return Measurement(list(seconds), peak_mb(), figures | {"boxes a photo": float(np.mean([*map(len, found)]))})
