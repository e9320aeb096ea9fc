"""All that a run shows in TensorBoard."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from fastrcnn.config.loading import as_plain_data, as_yaml, flatten
from fastrcnn.config.schema import Config
from fastrcnn.evaluation.metrics import precision_recall_curves
from fastrcnn.system.subsets import evenly_spaced
from fastrcnn.training.examples import Example
from fastrcnn.training.pictures import minibatch_picture, validation_picture
from fastrcnn.training.validation import Validation

HEADLINE_METRICS = ("coco_ap", "coco_ap50", "coco_ap75", "voc07_map", "voc_map")
COMPARED_SETTINGS = (
    *("seed", "model.backbone", "model.pooler.kind", "model.box.loss", "images.short_sides", "proposals.method"),
    *("train.steps", "train.optimizer", "train.lr"),
)
PICTURES = 4


class TensorBoardLogger:
    """Writes to `folder`; with None, as on every rank but the first, writes nothing."""

    def __init__(self, folder: Path | None, config: Config, first_step: int) -> None:
        # Purging hides what a killed run logged after its last checkpoint, so that curves don't double back.
        self._writer = folder and SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=10)
        self._config = config
        if self._writer:  # indented, because the text is rendered as Markdown
            self._writer.add_text("config", textwrap.indent(as_yaml(config), "    "), first_step)

    def add_training(self, step: int, figures: dict[str, float], ious: Sequence[Tensor]) -> None:
        if not self._writer:
            return
        for name, value in figures.items():
            self._writer.add_scalar(name if "/" in name else f"train/{name}", value, step)
        for number, stage_ious in enumerate(ious, start=1):
            if (counted := stage_ious[stage_ious >= 0]).numel():
                self._writer.add_histogram(
                    f"train_roi_iou/stage{number}", counted, step, bins=np.linspace(0, 1.0001, 21)
                )

    def add_minibatch(
        self, step: int, batch: Sequence[Example], rois: Sequence[Tensor], classes: tuple[str, ...]
    ) -> None:
        for index, example in enumerate(batch[:2] if self._writer else ()):
            picture = minibatch_picture(example, rois[index].cpu(), classes, self._config.model.stages[0].iou[0])
            self._add_picture(f"train_minibatch/{index}", picture, step)

    def add_validation(self, step: int, validation: Validation, group: str = "val") -> None:
        if not self._writer:
            return
        metrics = validation.metrics
        figures = {f"{group}/loss": validation.loss} | {f"{group}/{name}": metrics[name] for name in HEADLINE_METRICS}
        figures |= {f"{group}_ap50/{name}": own["coco_ap50"] for name, own in metrics["per_class"].items()}
        for tag, value in figures.items():
            if value is not None:
                self._writer.add_scalar(tag, value, step)
        self._add_precision_recall(step, validation, group)
        for index in evenly_spaced(range(len(validation.detections)), PICTURES):
            picture = validation_picture(validation.labelled.images[index], validation.detections[index])
            self._add_picture(f"{group}_images/{index}", picture, step)
        self._writer.flush()

    def add_summary(self, step: int, validation: Validation) -> None:
        """This run's row in the HParams table."""
        if not self._writer:
            return
        flat = flatten(as_plain_data(self._config))
        settings = {key: str(flat[key]) if isinstance(flat[key], list) else flat[key] for key in COMPARED_SETTINGS}
        settings["model.stages"] = len(self._config.model.stages)
        results = {f"val_final/{name}": validation.metrics[name] or 0.0 for name in HEADLINE_METRICS[:2]}
        self._writer.add_hparams(settings, results, run_name=".", global_step=step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _add_precision_recall(self, step: int, validation: Validation, group: str) -> None:
        assert self._writer
        thresholds = np.linspace(0, 1, 127)
        for name, curve in precision_recall_curves(validation.labelled, validation.detections).items():
            counts = np.searchsorted(-curve.scores, -thresholds, side="right")
            precision, recall = np.append(1, curve.precision)[counts], np.append(0, curve.recall)[counts]
            hits = np.round(precision * counts)
            misses = validation.metrics["per_class"][name]["objects"] - hits
            self._writer.add_pr_curve_raw(
                f"{group}_precision_recall/{name}", hits, counts - hits, hits * 0, misses, precision, recall, step
            )

    def _add_picture(self, tag: str, picture: Image.Image, step: int) -> None:
        assert self._writer
        self._writer.add_image(tag, np.asarray(picture), step, dataformats="HWC")
