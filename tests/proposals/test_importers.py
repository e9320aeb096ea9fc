import enum
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.io import savemat

from fastrcnn.errors import UserError
from fastrcnn.proposals.files import open_proposals, write_npz
from fastrcnn.structures import Annotations

BoxMode = enum.IntEnum("BoxMode", {"XYXY_ABS": 0, "XYWH_ABS": 1}, module="detectron2.structures.boxes")


def image(image_id, name):
    none = np.empty(0)
    return Annotations(image_id, Path(name), 200, 100, np.empty((0, 4)), none, none, none, none)


IMAGES = [image(7, "file.jpg"), image("0012", "b.c.png")]
BOXES = [np.float32([[0, 0, 200, 100], [10, 20, 150, 60]]), np.float32([[120, 5, 180, 50]])]
INCLUSIVE = [boxes - [0, 0, 1, 1] for boxes in BOXES]


def assert_reads_boxes(path):
    read = open_proposals(path, IMAGES)
    for index in 1, 0:
        np.testing.assert_array_equal(read(IMAGES[index]), BOXES[index], strict=True)


def saved_npz(folder, first, second=BOXES[1]):
    write_npz(folder / "p.npz", [("b.c", second), ("file", first)])
    return folder / "p.npz"


def saved_pickle(folder, content, protocol=2):
    (folder / "p.pkl").write_bytes(pickle.dumps(content, protocol))
    return folder / "p.pkl"


def test_npz_round_trip_also_through_numpy_and_threads(tmp_path):
    path = saved_npz(tmp_path, BOXES[0])
    assert_reads_boxes(path)
    with np.load(path) as archive:
        np.testing.assert_array_equal(archive["file"], BOXES[0])
    with ThreadPoolExecutor(4) as pool:
        assert [len(boxes) for boxes in pool.map(open_proposals(path, IMAGES), IMAGES * 100)] == [2, 1] * 100


def test_scores_sort_and_boxes_are_clipped_or_dropped(tmp_path):
    rows = [[10, 20, 150, 60, 0.2], [5, 5, 5, 9, 0.5], [np.nan, 0, 4, 4, 0.5], [-3, 0, 202, 100, 0.9]]
    assert_reads_boxes(saved_npz(tmp_path, np.array(rows)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b: b[:, [1, 0, 3, 2]], "transposed"),
        (lambda b: b.T, r"shape \(4, 2\)"),
        (lambda b: b * 3, "outside"),
        (lambda b: b / [200, 100, 200, 100], "fractions"),
        (lambda b: np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]), "width, height"),
    ],
)
def test_other_conventions_are_named(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        open_proposals(saved_npz(tmp_path, *map(change, BOXES)), IMAGES)


@pytest.mark.parametrize(("name", "cause"), [("c.jpg", r"1 of 3 images, such as c\.jpg"), ("x/file.jpg", "apart")])
def test_an_image_without_its_own_entry_is_an_error(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        open_proposals(saved_npz(tmp_path, BOXES[0]), [*IMAGES, image(3, name)])


@pytest.mark.parametrize("name", ["p.npz", "p.mat", "p.pkl", "p.txt", "file_boxes.mat"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("not proposals")
    with pytest.raises(UserError, match=name):
        open_proposals(tmp_path / name, IMAGES)


def test_split_mat(tmp_path):
    cells = np.fromiter(((boxes[:, [1, 0, 3, 2]] + 1).astype(np.uint16) for boxes in INCLUSIVE), object)
    savemat(tmp_path / "voc.mat", {"boxes": cells})
    assert_reads_boxes(tmp_path / "voc.mat")
    with pytest.raises(UserError, match="2 images, but the data set has 1"):
        open_proposals(tmp_path / "voc.mat", IMAGES[:1])


def test_per_image_mats(tmp_path):
    for annotations, boxes in zip(IMAGES, INCLUSIVE, strict=True):
        savemat(tmp_path / f"{annotations.path.stem}_boxes.mat", {"boxes": boxes})
    assert_reads_boxes(tmp_path)
    np.testing.assert_array_equal(open_proposals(tmp_path / "file_boxes.mat", IMAGES[:1])(IMAGES[0]), BOXES[0])


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize("ids", [np.array([12, 7]), [np.int64(12), np.int64(7)], ["b.c", "file"], ["0012", "7"]])
def test_detectron_pickle(tmp_path, protocol, ids):
    boxes = [np.empty((0, 4)), INCLUSIVE[1], np.asfortranarray(INCLUSIVE[0])]
    content = {"indexes": ids, "boxes": boxes[1:], "scores": [np.zeros(1), np.zeros(2)], "unused": boxes[0]}
    assert_reads_boxes(saved_pickle(tmp_path, content, protocol))


@pytest.mark.parametrize("mode", BoxMode)
def test_detectron2_pickle(tmp_path, monkeypatch, mode):
    boxes = [b[::-1] - mode * np.pad(b[::-1, :2], [(0, 0), (2, 0)]) for b in BOXES]
    content = {"ids": [7, 12], "boxes": boxes, "objectness_logits": [np.float32([-1, 2]), [0.0]], "bbox_mode": mode}
    with monkeypatch.context() as patch:
        for module in "detectron2", BoxMode.__module__:
            patch.setitem(sys.modules, module, SimpleNamespace(BoxMode=BoxMode))
        path = saved_pickle(tmp_path, content)
    assert_reads_boxes(path)


def test_python_2_pickle(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I1\nI4\nt"
        b"cnumpy\ndtype\n(S'u2'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"S'x\\x00\\x05\\x00\\xb3\\x001\\x00'\ntb"
    )
    (tmp_path / "p.pkl").write_bytes(b"(dS'ids'\n(lI12\nasS'boxes'\n(l" + array + b"as.")
    np.testing.assert_array_equal(open_proposals(tmp_path / "p.pkl", IMAGES[1:])(IMAGES[1]), BOXES[1])


def test_pickled_code_is_refused_and_does_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(UserError, match="pickled code"):
        open_proposals(saved_pickle(tmp_path, {"ids": [7], "boxes": [MakesAFile()]}), IMAGES)
    assert not (tmp_path / "ran").exists()
