"""From paths to a labelled set, whatever the format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fastrcnn.data.classes import ClassList
from fastrcnn.data.formats.layout import locate_labels
from fastrcnn.data.formats.raw import RawSet, Role, Source
from fastrcnn.data.formats.split_names import is_split_name
from fastrcnn.data.formats.table import FORMATS
from fastrcnn.data.problems import explain
from fastrcnn.data.validation import as_stated, validated
from fastrcnn.errors import UserError
from fastrcnn.structures import Annotations, LabelledSet, Problem


def read_set(
    sources: Sequence[Source], role: Role, classes: Sequence[str] | None = None, *, need_images: bool = True
) -> LabelledSet:
    """Read and join `sources`. Faults are collected in `problems`; only a source that cannot be used at all raises.

    Without `need_images`, boxes other than YOLO's are left exactly as their files state them.
    """
    if not sources:
        raise UserError(f"data.{role} is empty. Set it to the path of your labels.")
    sets = [_read_source(source, role, need_images) for source in sources]
    class_list = ClassList(sets, classes, role)
    parts = []
    for raw in sets:
        annotate = validated if need_images or raw.format == "yolo" else as_stated
        parts.append(list(annotate(raw, class_list)))
    problems = [problem for raw in sets for problem in raw.problems] + class_list.problems
    images = _join(parts, sources, problems)
    if not any(problem.fatal for problem in problems):
        problems += _lack_of_objects(images, class_list, str(sources[0].path), role)
    return LabelledSet(class_list.names, images, class_list.categories(sets), problems)


def _read_source(source: Source, role: Role, need_images: bool) -> RawSet:
    try:
        located = locate_labels(source, role, need_images)
        assert located.format
        labels = FORMATS[located.format].read(located, role, need_images)
    except OSError as error:
        raise UserError(
            f"{error.filename or source.path} cannot be read: {error.strerror}. Check data.{role}."
        ) from error
    if not labels.images and not any(problem.fatal for problem in labels.problems):
        cause = explain(labels.problems[0]) if labels.problems else f"Check data.{role}."
        raise UserError(f"{located.path} has no labelled images. {cause}")
    if located.path != Path(source.path).expanduser() and not source.split and is_split_name(located.path.stem):
        labels.note(
            "one split of a folder used", source.path, f"Of its splits, data.{role} takes {located.path} alone."
        )
    return labels


def _join(parts: list[list[Annotations]], sources: Sequence[Source], problems: list[Problem]) -> list[Annotations]:
    """An id that an earlier set has taken gets the number of its own set in front."""
    joined: dict[str, Annotations] = {}
    for number, (part, source) in enumerate(zip(parts, sources, strict=True), 1):
        for image in part:
            unique = image.image_id
            while str(unique) in joined:
                unique = f"{number}-{unique}"
            if unique != image.image_id:
                message = f"The id {image.image_id!r} is taken, so this image is '{unique}' in results."
                problems.append(Problem("image id changed", str(source.path), message))
            joined[str(unique)] = image if unique == image.image_id else replace(image, image_id=unique)
    return list(joined.values())


def _lack_of_objects(images: list[Annotations], classes: ClassList, file: str, role: Role) -> list[Problem]:
    if classes.counts and not classes.has_known_objects():
        found, wanted = (", ".join(names[:20]) for names in (sorted(classes.counts), classes.names))
        message = f"None of its classes ({found}) is among those expected ({wanted}). Check the names, or data.{role}."
        return [Problem("no class matches", file, message, fatal=True)]
    if not any(len(image.boxes) for image in images):
        message = f"No image has a usable box. Check that data.{role} leads to the labels."
        return [Problem("no objects", file, message, fatal=role == "train")]
    return []
