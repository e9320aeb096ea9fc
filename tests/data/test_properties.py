import json
import re
from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastrcnn.data.holding_out import hold_out
from fastrcnn.errors import UserError
from tests.data.test_exports import EXPORTS, lay_out
from tests.data.writers import coco_json, objects, picture, read, voc_object, voc_xml, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
NAMES = ["no", "007", "Zèbre", "<b>a/b</b>", "traffic light"]


@st.composite
def labelled_images(draw):
    width, height = draw(st.integers(4, 300)), draw(st.integers(4, 300))
    spans = [
        st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted).filter(lambda span: span[1] > 1)
        for side in (width, height)
    ]
    items = draw(st.lists(st.tuples(st.sampled_from(NAMES), *spans), max_size=4, unique_by=repr))
    return (width, height), [(name, [x1, y1, x2, y2]) for name, (x1, x2), (y1, y2) in items]


def save_in_all_formats(root, images):
    names = list(dict.fromkeys(name for _, items in images for name, _ in items))
    entries, annotations = [], []
    for index, ((width, height), items) in enumerate(images):
        picture(root / f"images/{index}.bmp", (width, height))
        voc = [voc_object(escape(name), (x1 + 1, y1 + 1, x2, y2)) for name, (x1, y1, x2, y2) in items]
        write(root / f"Annotations/{index}.xml", voc_xml(*voc, size=(width, height)))
        entries.insert(0, {"id": 50 - index, "file_name": f"{index}.bmp", "width": width, "height": height})
        rows = ""
        for name, (x1, y1, x2, y2) in items:
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"image_id": 50 - index, "category_id": 7 * names.index(name), "bbox": box})
            fractions = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, box[2] / width, box[3] / height
            rows += f"{names.index(name)} {' '.join(f'{value:.6f}' for value in fractions)}\n"
        write(root / f"labels/{index}.txt", rows)
    categories = [{"id": 7 * index, "name": name} for index, name in enumerate(names)]
    coco = write(root / "coco.json", coco_json(images=entries, annotations=annotations, categories=categories))
    return root / "Annotations", coco, write(root / "data.yaml", f"train: images\nnames: {json.dumps(names)}")


@seeded
@given(st.lists(labelled_images(), min_size=2, max_size=4).filter(lambda images: any(items for _, items in images)))
def test_all_formats_give_the_same_set(tmp_path_factory, images):
    sets = [read(path) for path in save_in_all_formats(tmp_path_factory.mktemp("formats"), images)]
    for labelled in sets:
        assert objects(labelled) == [item for _, items in images for item in items]
        assert [(image.width, image.height) for image in labelled.images] == [size for size, _ in images]
        assert (labelled.classes, labelled.problems) == (sets[0].classes, [])
    assert len({tuple(image.path for image in hold_out(labelled, 0.5, 0)[1].images) for labelled in sets}) == 1


ODD_TOKENS = [
    *b"null [] {} [[1]] true -1 0 1e999 1e-50 NaN 1.5 \" ' < > & : , / .. \\ *a \0 \xff \\ud800 \\u0000".split(b" "),
    *(b"", b"\n", b" ", b'""', b"9" * 5000, "²".encode()),
]


@pytest.mark.parametrize(
    ("export", "entry", "victim"),
    [
        ("LabelImg VOC", ".", "a.xml"),
        ("CVAT VOC", ".", "ImageSets/Main/default.txt"),
        ("Label Studio COCO", ".", "result.json"),
        ("CVAT Ultralytics", "data.yaml", "data.yaml"),
        ("CVAT Ultralytics", "data.yaml", "labels/Train/a.txt"),
        ("CVAT YOLO 1.1", "obj.data", "train.txt"),
        ("CVAT XML", ".", "annotations.xml"),
        ("LabelMe", ".", "a.json"),
        ("LabelImg YOLO", ".", "classes.txt"),
    ],
)
def test_mutated_files_give_sound_labels_or_our_error(tmp_path, export, entry, victim):
    root = tmp_path / "a/b/export"
    lay_out(root, EXPORTS[export][2])
    tokens = re.findall(rb'"[^"]*"|[\w.]+|\W', (root / victim).read_bytes())
    edit = st.tuples(st.integers(0, len(tokens) - 1), st.sampled_from(ODD_TOKENS + tokens))

    @settings(seeded, max_examples=100)
    @given(st.lists(edit, min_size=1, max_size=2).map(dict))
    def check(edits):
        write(root / victim, b"".join(edits.get(index, token) for index, token in enumerate(tokens)))
        try:
            labelled = read(root / entry)
        except UserError as error:
            assert str(tmp_path) in str(error)
            return
        for image in labelled.images:
            assert all(0 <= x1 < x2 <= image.width and 0 <= y1 < y2 <= image.height for x1, y1, x2, y2 in image.boxes)
            assert all(1 <= label <= len(labelled.classes) for label in image.labels)

    check()
