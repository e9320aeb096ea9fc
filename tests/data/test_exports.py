"""Each tool's folder layout, entered by every path that a user might give. `a` is the image that must be read."""

import json

import pytest

from tests.data.writers import CAT, YOLO_BOX, coco_json, fatal, objects, picture, read, voc_object, voc_xml, write

XML, ROW, IMAGE = voc_xml(voc_object()), f"1 {YOLO_BOX}\n", None
NAMES = "dog\ncat\n"
OTHER_XML = voc_xml(voc_object("dog"))
CVAT = (
    '<annotations><version>1.1</version><image name="a.jpg" width="100" height="80" subset="{}">'
    '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/></image>{}</annotations>'
)
LABELME = {"shapes": [{"label": "cat", "points": [[50, 60], [10, 20]], "shape_type": "rectangle"}]}
ROBOFLOW = {"README.roboflow.txt": "Exported", "README.dataset.txt": "Pets"}

# Name: (role, paths to enter by, files)
EXPORTS = {
    "Roboflow VOC": (
        "val",
        ". valid",
        ROBOFLOW
        | {"valid/a_jpg.rf.1f.jpg": IMAGE, "valid/a_jpg.rf.1f.xml": XML}
        | {"train/b.jpg": IMAGE, "train/b.xml": OTHER_XML, "preview.png": IMAGE},
    ),
    "Roboflow COCO": (
        "val",
        ". valid valid/_annotations.coco.json",
        ROBOFLOW | {"valid/a.jpg": IMAGE, "valid/_annotations.coco.json": coco_json(), "test/b.jpg": IMAGE},
    ),
    "Roboflow YOLO": (
        "val",
        ". data.yaml valid valid/images valid/labels",
        ROBOFLOW
        | {"valid/images/a.jpg": IMAGE, "valid/labels/a.txt": ROW, "../valid/images/neighbour.jpg": IMAGE}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: [dog, cat]\nroboflow: {url: x}"},
    ),
    "Roboflow Darknet": (
        "train",
        ". train",
        ROBOFLOW | {"train/a.jpg": IMAGE, "train/a.txt": ROW, "train/_darknet.labels": NAMES},
    ),
    "CVAT VOC": (
        "train",
        ". ImageSets/Main/default.txt Annotations",
        {"JPEGImages/day 1/a.PNG": IMAGE, "Annotations/day 1/a.xml": XML, "labelmap.txt": "background:0,0,0::"}
        | {"ImageSets/Main/default.txt": "day 1/a\n", "ImageSets/Main/cat_default.txt": "day 1/a  1\n"},
    ),
    "CVAT COCO": (
        "train",
        ". annotations annotations/instances_default.json",
        {"images/default/a.jpg": IMAGE, "annotations/instances_default.json": coco_json()},
    ),
    "CVAT COCO with subsets": (
        "val",
        ". annotations/instances_Validation.json",
        {"images/Validation/a.jpg": IMAGE, "annotations/instances_Validation.json": coco_json()}
        | {"images/Train/a.jpg": "another image of the same name", "annotations/instances_Train.json": "{}"},
    ),
    "CVAT YOLO 1.1": (
        "train",
        ". obj.data train.txt obj_train_data",
        {"obj_train_data/a.jpg": IMAGE, "obj_train_data/a.txt": ROW, "train.txt": "data/obj_train_data/a.jpg\n"}
        | {"obj.names": NAMES, "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = b/"},
    ),
    "CVAT Ultralytics": (
        "train",
        ". data.yaml Train.txt",
        {"images/Train/a.jpg": IMAGE, "labels/Train/a.txt": ROW, "Train.txt": "data/images/Train/a.jpg\n"}
        | {"data.yaml": "Train: Train.txt\nnames:\n  0: dog\n  1: cat\npath: .\n"},
    ),
    "CVAT XML": ("train", ". annotations.xml", {"images/a.jpg": IMAGE, "annotations.xml": CVAT.format("", "")}),
    "CVAT XML of a project": (
        "val",
        ". annotations.xml",
        {"images/Validation/a.jpg": IMAGE, "images/Train/a.jpg": "another image of the same name"}
        | {"annotations.xml": CVAT.format("Validation", '<image name="a.jpg" subset="Train"/>')},
    ),
    "LabelMe": ("train", ". a.json", {"a.jpg": IMAGE, "a.json": json.dumps(LABELME | {"imagePath": "stale.png"})}),
    "LabelMe saved apart": (
        "train",
        ". json json/a.json",
        {"photos/a.jpg": IMAGE, "json/a.json": json.dumps(LABELME | {"imagePath": "..\\photos\\a.jpg"})},
    ),
    "LabelMe in splits": (
        "val",
        ". val",
        {"val/a.jpg": IMAGE, "val/a.json": json.dumps(LABELME), "train/b.jpg": IMAGE, "train/b.json": "{}"},
    ),
    "LabelImg VOC": ("train", ". a.xml", {"a.jpg": IMAGE, "a.xml": XML, "classes.txt": NAMES, "info.json": "{}"}),
    "LabelImg VOC saved apart": ("train", ". images labels", {"images/a.jpg": IMAGE, "labels/a.xml": XML}),
    "LabelImg YOLO": ("train", ".", {"a.jpg": IMAGE, "a.txt": ROW, "classes.txt": NAMES, "run.yaml": "seed: 1"}),
    "LabelImg YOLO saved apart": (
        "train",
        ". images labels",
        {"images/a.jpg": IMAGE, "labels/a.txt": ROW, "labels/classes.txt": NAMES},
    ),
    "Label Studio VOC": ("train", ". Annotations images", {"images/9f-a.jpg": IMAGE, "Annotations/9f-a.xml": XML}),
    "Label Studio COCO": (
        "train",
        ". result.json",
        {"images/9f-a b.jpg": IMAGE, "result.json": coco_json("../../label-studio/media/upload/1/9f-a%20b.jpg")},
    ),
    "Label Studio YOLO": (
        "train",
        ". images",
        {"images/9f-a.jpg": IMAGE, "labels/9f-a.txt": ROW, "classes.txt": NAMES, "notes.json": "{}"},
    ),
    "Ultralytics": (
        "val",
        ". pets.yaml images/val",
        {"images/val/a.jpg": IMAGE, "labels/val/a.txt": ROW, "labels/val.cache": "x", "images/train/b.jpg": IMAGE}
        | {"pets.yaml": "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:\nnames: {0: dog, 1: cat}"},
    ),
    "Ultralytics with lists": (
        "val",
        "coco.yaml val2017.txt",
        {"images/val2017/a.jpg": IMAGE, "labels/val2017/a.txt": ROW, "val2017.txt": "./images/val2017/a.jpg"}
        | {"coco.yaml": "path: coco\nval: val2017.txt\nnames: [dog, cat]\ndownload: |\n  print(1)"},
    ),
    "YOLO from another computer": (
        "val",
        "data.yaml",
        {"valid/images/a.jpg": IMAGE, "valid/labels/a.txt": ROW}
        | {"data.yaml": "train: /content/pets/train/images\nvalid: D:\\pets\\val\\images\\\nnames: [dog, cat]"},
    ),
    "COCO itself": (
        "val",
        ". annotations/instances_val2017.json",
        {"val2017/a.jpg": IMAGE, "annotations/instances_val2017.json": coco_json()}
        | {"annotations/captions_val2017.json": "{}", "annotations/instances_train2017.json": "{}"},
    ),
    "VOC in twin trees": (
        "val",
        ". annotations/val",
        {"images/val/a.jpg": IMAGE, "annotations/val/a.xml": XML, "annotations/train/b.xml": OTHER_XML},
    ),
}


def lay_out(root, files):
    for name, content in files.items():
        picture(root / name) if content is IMAGE else write(root / name, content)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_exports_read_unedited_and_stay_untouched(tmp_path, monkeypatch, export, relative):
    role, entries, files = EXPORTS[export]
    root = tmp_path / "export"
    lay_out(root, files)
    monkeypatch.chdir(root)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for entry in entries.split():
        labelled = read(entry if relative else root / entry, role)
        assert (objects(labelled), len(labelled.images)) == (CAT, 1), entry
        assert {problem.kind for problem in labelled.problems} <= {
            "one split of a folder used",
            "one split of a file used",
        }, entry
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_cvat_frames_without_xml_are_background(tmp_path):
    files = {"JPEGImages/b.jpg": IMAGE, "ImageSets/Main/default.txt": "day 1/a\nb"}
    lay_out(tmp_path, EXPORTS["CVAT VOC"][2] | files)
    labelled = read(tmp_path)
    assert [len(image.boxes) for image in labelled.images] == [1, 0]
    assert not fatal(labelled)
