import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from fastrcnn.data.images import find_images, inspect_image, load_image, to_rgb
from fastrcnn.errors import UserError
from tests.data.writers import picture, write


@pytest.mark.parametrize(
    ("mode", "name", "saved_as"),
    [
        ("L", "a.jpeg", "JPEG"),
        ("LA", "a.png", "PNG"),
        ("P", "a.gif", "GIF"),
        ("RGBA", "png.jpg", "PNG"),
        ("CMYK", "a.JPG", "JPEG"),
        ("RGB", "a.webp", "WEBP"),
        ("RGB", "a.tif", "TIFF"),
        ("RGB", "a.bmp", "BMP"),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, mode, name, saved_as):
    colour = (102, 102, 102) if mode.startswith("L") else (204, 102, 51)
    Image.new("RGB", (16, 8), colour).convert(mode).save(tmp_path / name, saved_as)
    (path,) = find_images([tmp_path])
    np.testing.assert_allclose(np.asarray(load_image(path)), np.full((8, 16, 3), colour), atol=3)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", np.array([0, 257 * 100, 65535], "<u2")),
        ("a.tif", np.array([0, 257 * 100, 65535], ">u2")),
        ("a.tif", np.array([0, 257 * 100, 65535], np.int32)),
        ("a.tif", np.array([np.nan, 100 / 255, 1], np.float32)),
    ],
)
def test_deep_grey_is_scaled(tmp_path, name, values):
    Image.fromarray(values[None]).save(tmp_path / name)
    assert np.asarray(load_image(tmp_path / name)).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, orientation, suffix):
    path = picture(tmp_path / f"a.{suffix}", (12, 8), orientation)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert expected.size == ((8, 12) if orientation > 4 else (12, 8))
    np.testing.assert_array_equal(to_rgb(load_image(path)), expected)
    assert inspect_image(path)[:3] == (*expected.size, orientation)


def test_damaged_exif_is_ignored(tmp_path):
    for name in "a.jpg", "a.png":
        assert load_image(picture(tmp_path / name, exif=b"Exif\0\0not a TIFF header")).size == (100, 80)


def test_a_large_jpeg_is_decoded_only_as_large_as_asked(tmp_path):
    path = picture(tmp_path / "a.jpg", (800, 400), orientation=6)
    assert load_image(path, at_least=(100, 200)).size == (100, 200)
    assert load_image(path, at_least=(101, 200)).size == (200, 400)
    assert load_image(path).size == (400, 800)


@pytest.mark.parametrize("size", [(1, 1), (20, 4000)])
def test_extreme_shapes(tmp_path, size):
    path = picture(tmp_path / "a.jpg", size)
    assert load_image(path, at_least=size).size == inspect_image(path)[:2] == size


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp"])
@pytest.mark.parametrize("share", [0, 0.001, 0.7])
@pytest.mark.parametrize("reader", [load_image, inspect_image])
def test_truncated_and_empty_files_are_named(tmp_path, name, share, reader):
    data = picture(tmp_path / name).read_bytes()
    with pytest.raises(UserError, match=name):
        reader(write(tmp_path / name, data[: int(len(data) * share)]))


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    data = picture(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    path = write(tmp_path / "a.png", data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(UserError, match="limit of 178,956,970 pixels"):
        load_image(path)


def test_find_images_skips_strays_and_survives_a_loop(tmp_path):
    wanted = [picture(tmp_path / name) for name in ("a.JPG", "sub/b.png")]
    for stray in "._a.jpg", ".DS_Store", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg":
        write(tmp_path / stray, "x")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert find_images([tmp_path, wanted[0]]) == wanted
    with pytest.raises(UserError, match="absent does not exist"):
        find_images([tmp_path / "absent"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="no images"):
        find_images([tmp_path / "empty"])
