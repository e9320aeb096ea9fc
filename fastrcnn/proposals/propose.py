"""`fastrcnn propose`: proposals for image files, as one `.npz`."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastrcnn.config.loading import Overrides, override
from fastrcnn.data.image_metadata import image_metadata
from fastrcnn.data.images import find_images
from fastrcnn.errors import UserError
from fastrcnn.proposals.build import build_source
from fastrcnn.proposals.files import write_npz
from fastrcnn.structures import Annotations, Boxes
from fastrcnn.system.console import progress, say
from fastrcnn.system.outputs import check_output
from fastrcnn.system.threads import map_ahead


def propose(inputs: Sequence[Path], out: Path, overrides: Overrides = ()) -> None:
    config = override({}, overrides)
    if config.proposals.method in ("file", "learned") or "auto" in dict(config.proposals).values():
        raise UserError("`propose` has no labels, so it takes no `auto` settings, imported or learned proposals.")
    if out.suffix != ".npz":
        raise UserError(f"--out {out} must end in .npz.")
    target = check_output(out, "propose", _is_our_archive)
    by_stem: dict[str, Path] = {}
    for path in find_images(inputs):
        if by_stem.setdefault(path.stem, path) != path:
            raise UserError(f"{by_stem[path.stem]} and {path} would share the key `{path.stem}`. Rename one of them.")
    source = build_source(config)

    def boxes_of(image: Annotations) -> Boxes:
        found = source.of_file(image)
        assert found is not None  # only learned proposals are
        return found

    boxes = map_ahead(boxes_of, _unlabelled(list(by_stem.values())))
    write_npz(target, zip(by_stem, progress(boxes, "Proposals", len(by_stem)), strict=True))
    say(f"Wrote proposals for {len(by_stem):,} images to {out}")


def _unlabelled(paths: Sequence[Path]) -> list[Annotations]:
    """With their digests, so that `train` finds these proposals in the cache."""
    boxes, labels, flags = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros(0, bool)
    images = []
    for path, metadata in zip(paths, image_metadata(paths), strict=True):
        if isinstance(metadata, UserError):
            raise metadata
        size = metadata.width, metadata.height
        images.append(Annotations(path.stem, path, *size, boxes, labels, flags, flags, np.zeros(0), metadata.digest))
    return images


def _is_our_archive(path: Path) -> bool:
    """NumPy gives each array's header an extra field, and other zip tools give it a date. `write_npz` does neither."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        has_extra_field = file.read(30)[28:] != bytes(2)  # its length ends the first header
        return not has_extra_field and all(
            member.filename.endswith(".npy") and member.date_time == (1980, 1, 1, 0, 0, 0)
            for member in archive.infolist()
        )
