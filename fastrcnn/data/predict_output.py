"""What `predict` writes in its folder. It may lie among the photos, and must not be taken for more of them."""

from pathlib import Path

from fastrcnn.system.outputs import manifest_name

DETECTIONS, COUNTS, LEAST_SURE, LABELS = "detections.json", "counts.csv", "least_sure.csv", "labels"
DRAWN_PHOTO, DRAWN_VIDEO = ".boxes.jpg", ".boxes.mp4"


def is_drawing(path: Path) -> bool:
    is_named_so = path.name.endswith((DRAWN_PHOTO, DRAWN_VIDEO))
    return is_named_so and any(path.with_name(name).exists() for name in (DETECTIONS, manifest_name("predict")))


def is_pre_labels(folder: Path) -> bool:
    return folder.name == LABELS and folder.with_name(LEAST_SURE).exists()
