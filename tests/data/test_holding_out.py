import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fastrcnn.data.holding_out import hold_out, hold_out_again, seen_in_training
from fastrcnn.data.near_copies import fingerprints, near_copy_groups
from fastrcnn.errors import UserError
from fastrcnn.structures import LabelledSet
from tests.data.photos import SIDE, augmented, ground, random_boxes, saved, with_objects
from tests.data.writers import picture, read, voc_object, voc_xml, write


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def photos(rng, count, background=None):
    layouts = [random_boxes(rng) for _ in range(count)]
    return [(with_objects(background or ground(rng), boxes), boxes) for boxes in layouts]


def clip(rng, frames, pan):
    """Objects drift, and the camera moves `pan` pixels a frame."""
    scene, boxes, drift = ground(rng).resize((2 * SIDE, 2 * SIDE)), random_boxes(rng), rng.integers(-1, 2, (3, 2))
    for frame in range(frames):
        moved = boxes + frame * np.tile(drift, 2)
        yield with_objects(scene.crop((pan * frame, 0, pan * frame + SIDE, SIDE)), moved), moved


def as_set(images):
    return LabelledSet(("a", "b"), images)


def ids(labelled):
    return [image.image_id for image in labelled.images]


def assert_grouped_in_runs_of(length, images):
    groups = near_copy_groups(images).reshape(-1, length)
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == len(groups)


@pytest.mark.parametrize("crop", [0, 0.2])
def test_augmented_copies_are_one_group(tmp_path, rng, crop):
    copies = [augmented(*photo, rng, crop) for photo in photos(rng, 12) for _ in range(3)]
    assert_grouped_in_runs_of(3, saved(tmp_path, copies))


@pytest.mark.parametrize(("clips", "pan"), [(2, 0), (5, 0), (4, 7)])
def test_the_frames_of_a_clip_are_one_group(tmp_path, rng, clips, pan):
    assert_grouped_in_runs_of(20, saved(tmp_path, [frame for _ in range(clips) for frame in clip(rng, 20, pan)]))


def test_copies_are_found_in_a_set_too_large_to_compare_in_full(tmp_path, rng, monkeypatch):
    for name, size in {"WINDOW": 50, "COARSE_SHORTLIST": 12}.items():
        monkeypatch.setattr(f"fastrcnn.data.lookalikes.{name}", size)
    assert_grouped_in_runs_of(3, saved(tmp_path, [augmented(*one, rng) for one in photos(rng, 30) for _ in range(3)]))


@pytest.mark.parametrize("cameras", [1, 2])
def test_fixed_cameras_get_a_split_that_keeps_copies_together(tmp_path, rng, cameras):
    originals = [photo for _ in range(cameras) for photo in photos(rng, 20, ground(rng))]
    images = saved(tmp_path, [augmented(*photo, rng) for photo in originals for _ in range(3)])
    for seed in range(2):
        rest, held = hold_out(as_set(images), 0.15, seed)
        assert 0.1 <= len(held.images) / len(images) <= 0.2
        assert not {number // 3 for number in ids(rest)} & {number // 3 for number in ids(held)}


@pytest.mark.parametrize("frames", [2, 3, 40])
def test_a_single_clip_still_gets_a_split(tmp_path, rng, frames):
    rest, held = hold_out(as_set(saved(tmp_path, clip(rng, frames, pan=1))), 0.15, 0)
    assert 1 <= len(held.images) <= max(1, frames / 4) and len(rest.images) + len(held.images) == frames


def test_the_split_follows_the_seed_and_not_the_order(tmp_path, rng):
    labelled = as_set(saved(tmp_path, photos(rng, 10)))
    rest, held = hold_out(labelled, 0.3, seed=0)
    assert len(held.images) == 3 and sorted(ids(rest) + ids(held)) == ids(labelled)
    assert ids(hold_out(as_set(labelled.images[::-1]), 0.3, 0)[1]) == ids(held)[::-1]
    assert ids(hold_out(labelled, 0.3, seed=1)[1]) != ids(held)
    assert [len(hold_out(labelled, fraction, 0)[1].images) for fraction in (0.001, 0.4)] == [1, 4]
    with pytest.raises(UserError, match=r"data\.val"):
        hold_out(as_set(labelled.images[:1] * 2), 0.5, 0)


def test_a_rare_class_keeps_an_image_for_training(tmp_path, rng):
    labelled = as_set(saved(tmp_path, photos(rng, 4), labels=[1, 1, 1, 2]))
    assert {ids(hold_out(labelled, 0.25, seed)[1])[0] for seed in range(20)} == {0, 1, 2}


def test_held_images_stay_held_and_their_new_copies_do_not_train(tmp_path, rng):
    originals = photos(rng, 8)
    images = saved(tmp_path, [*originals, augmented(*originals[0], rng), augmented(*originals[7], rng)])
    rest, held = hold_out_again(as_set(images), [images[0].digest, images[1].digest, "gone"])
    assert (ids(rest), ids(held)) == ([2, 3, 4, 5, 6, 7, 9], [0, 1])
    assert [problem.file for problem in rest.problems] == [str(images[8].path)]


def test_a_split_through_one_clip_is_repeated_exactly(tmp_path, rng):
    labelled = as_set(saved(tmp_path, clip(rng, 30, pan=1)))
    rest, held = hold_out(labelled, 0.15, 0)
    again = hold_out_again(labelled, [image.digest for image in held.images])
    assert (ids(again[0]), ids(again[1])) == (ids(rest), ids(held))


@pytest.mark.parametrize("fixed_camera", [False, True])
def test_training_images_and_their_copies_are_known_without_the_files(tmp_path, rng, fixed_camera):
    shots = photos(rng, 30, ground(rng) if fixed_camera else None)
    training = saved(tmp_path / "train", shots[:20])
    trained_on = fingerprints(training) | {training[0].digest: b""}
    for image in training:
        image.path.unlink()
    scored = saved(tmp_path / "val", [shots[0], augmented(*shots[1], rng), *shots[20:]])
    assert [(problem.kind, problem.file) for problem in seen_in_training(as_set(scored), trained_on)] == [
        ("same image in train and val", str(scored[0].path)),
        ("scored image is a near-copy of a training image", str(scored[1].path)),
    ]
    assert max(map(len, trained_on.values())) < 1200


def test_like_shapes_on_plain_grounds_are_not_copies(tmp_path):
    shots = []
    for colour, x in [("grey", 20), ("grey", 45), ("teal", 20)]:
        image = Image.new("RGB", (SIDE, SIDE), colour)
        ImageDraw.Draw(image).rectangle([x, 30, x + 50, 100], "white")
        shots.append((image, [x, 30, x + 50, 100]))
    first, *others = saved(tmp_path, shots)
    assert seen_in_training(as_set(others), fingerprints([first])) == []


def test_a_set_is_searched_once(tmp_path, rng, monkeypatch):
    images = saved(tmp_path, photos(rng, 3))
    groups = near_copy_groups(images)
    monkeypatch.setattr("fastrcnn.data.near_copies.find_lookalikes", None)
    assert near_copy_groups(images[::-1]).tolist() == groups[::-1].tolist()


def test_thumbnails_are_cached_and_a_damaged_one_is_made_again(tmp_path, rng, monkeypatch):
    monkeypatch.setenv("FASTRCNN_CACHE", str(tmp_path / "cache"))
    images = saved(tmp_path, photos(rng, 1))
    first = fingerprints(images)
    assert fingerprints([replace(images[0], path=tmp_path / "absent.jpg")]) == first
    (entry,) = (tmp_path / "cache").rglob("*.webp")
    entry.write_bytes(entry.read_bytes()[:200])
    assert fingerprints(images) == first


@pytest.mark.parametrize("labels", ["voc", "coco"])
def test_each_part_has_the_notes_on_its_own_dropped_objects(tmp_path, labels):
    stems = "abcd"
    for stem in stems:
        picture(tmp_path / f"{stem}.png")
    if labels == "voc":
        for stem in stems:
            write(tmp_path / f"{stem}.xml", voc_xml(voc_object("cat"), voc_object("kat")))
    else:
        content = {
            "images": [{"id": number, "file_name": f"{stem}.png"} for number, stem in enumerate(stems)],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "kat"}],
            "annotations": [
                {"image_id": n, "category_id": k, "bbox": [5, 5, 20, 20]} for n in range(4) for k in (1, 2)
            ],
        }
        write(tmp_path / "labels.json", json.dumps(content))
    rest, held = hold_out(read(tmp_path / "labels.json" if labels == "coco" else tmp_path, classes=["cat"]), 0.25, 0)
    assert (len(rest.problems), len(held.problems)) == (3, 1)
    assert held.images[0].path.stem == held.problems[0].message[0]
