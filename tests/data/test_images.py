import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fastrcnn.data.images import count_pages, find_images, inspect_image, load_image, load_pages, to_rgb
from fastrcnn.data.pixels import array_to_rgb
from fastrcnn.errors import UserError
from tests.data.writers import (
    HEIC,
    HEIC_BOX,
    YOLO_BOX,
    bright_box,
    fatal,
    kinds,
    objects,
    picture,
    read,
    voc_object,
    voc_xml,
    write,
)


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


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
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


def scene(ground, thing, dtype, channels=()):
    values = np.full((32, 48, *channels), ground, dtype)
    values[8:20, 10:30] = thing
    return values


def ground_and_thing(image):
    return image.getpixel((0, 31))[0], image.getpixel((15, 10))[0]


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize(
    ("ground", "thing", "dtype", "expected"),
    [
        (200, 4000, "u2", (0, 255)),
        (30000, 30200, "u2", (0, 255)),
        (13107, 52429, "u2", (51, 204)),
        (257 * 3, 257 * 20, "u2", (3, 20)),
        (-900, 300, "i2", (0, 255)),
        (-90, 30, "i1", (0, 255)),
        (5, 3_000_000_000, "u4", (0, 255)),
        (-22, -5, "f4", (0, 255)),
        (1e-5, 3e-5, "f8", (0, 255)),
        (0.201, 0.801, "f4", (51, 204)),
        (3 / 255, 20 / 255, "f4", (3, 20)),
        (51, 204, "f4", (51, 204)),
    ],
)
def test_deep_files_and_arrays_are_visible_by_one_rule(tmp_path, ground, thing, dtype, expected, channels):
    values = scene(ground, thing, dtype, channels)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if channels else "minisblack")
    assert ground_and_thing(load_image(tmp_path / "a.tif")) == expected
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif"), array_to_rgb(values))
    assert inspect_image(tmp_path / "a.tif")[:2] == (48, 32)


@pytest.mark.parametrize("odd", [1.02, 5000, -9999, -3e38, np.inf, np.nan])
def test_one_odd_pixel_changes_nothing_else(odd):
    values = scene(0.2, 0.8, "f4")
    values[3, 3] = odd
    assert ground_and_thing(array_to_rgb(values)) == (51, 204)


@pytest.mark.parametrize(("channels", "colour_type"), [(2, 4), (3, 2), (4, 6)])
def test_twelve_bits_in_a_colour_png(tmp_path, channels, colour_type):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    values = scene(100, 4095, ">u2", (channels,))
    values[20:24] = 899
    if channels != 3:
        values[:, :, -1] = 65535
    header = b"IHDR" + struct.pack(">IIBBBBB", 48, 32, 16, colour_type, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    image = load_image(write(tmp_path / "a.png", b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")))
    assert (*ground_and_thing(image), image.getpixel((0, 21))) == (0, 255, (51, 51, 51))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_ink_shows_on_a_transparent_ground(tmp_path, mode, ink):
    values = scene((ink, ink, ink, 0), (ink, ink, ink, 255), "u1", (4,))
    Image.fromarray(values).convert(mode).save(tmp_path / "a.png")
    assert ground_and_thing(load_image(tmp_path / "a.png")) == (255 - ink, ink)
    assert ground_and_thing(array_to_rgb(values / 255)) == (255 - ink, ink)


@pytest.mark.parametrize("values", [np.zeros((4, 4, 5)), np.zeros((0, 4)), np.zeros(4), np.zeros((4, 4), complex)])
def test_arrays_that_are_no_image(values):
    with pytest.raises(UserError, match="An image is"):
        array_to_rgb(values)


@pytest.mark.parametrize(("size", "corners"), [((64, 96), (49, 1, 64, 32)), ((96, 64), (1, 1, 32, 16))])
def test_heic_is_upright_whichever_frame_its_labels_are_in(tmp_path, size, corners):
    assert bright_box(load_image(write(tmp_path / "IMG_1.HEIC", HEIC))) == HEIC_BOX
    write(tmp_path / "IMG_1.xml", voc_xml(voc_object(corners=corners), size=size))
    assert objects(read(tmp_path)) == [("cat", list(HEIC_BOX))]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_every_page_is_given_and_training_names_them(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (100, 80), (level,) * 3) for level in (10, 120, 230))
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=rest, lossless=True)
    assert [page.getpixel((0, 0))[0] for page in list(load_pages(path))] == [10, 120, 230]
    assert count_pages(path) == 3
    write(tmp_path / "a.txt", f"0 {YOLO_BOX}")
    labelled = read(tmp_path)
    assert "3 pages" in fatal(labelled) if suffix == "tif" else "image of several frames" in kinds(labelled)


def test_previews_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(np.zeros((4, 6), "u1"), subfiletype=1)
        tiff.write(np.zeros((32, 48), "u1"))
    Image.new("RGB", (48, 32)).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (6, 4))])
    for name in "a.tif", "a.jpg":
        assert [page.size for page in load_pages(tmp_path / name)] == [(48, 32)]


@pytest.mark.parametrize(("bands", "photometric"), [(5, "minisblack"), (5, "rgb"), (4, "rgb"), (2, "minisblack")])
def test_no_band_is_dropped(tmp_path, bands, photometric):
    extras = [0] * (bands - (3 if photometric == "rgb" else 1))
    values = np.zeros((8, 8, bands), "u1")
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=photometric, planarconfig="contig", extrasamples=extras)
    with pytest.raises(UserError, match=f"a.tif is a TIFF with {bands} bands"):
        load_image(tmp_path / "a.tif")


def test_healthy_files_of_other_kinds_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "best.pt", "w") as checkpoint:
        checkpoint.writestr("best/data.pkl", "")
    for path, words in [
        (tmp_path / "best.pt", "a PyTorch checkpoint"),
        (write(tmp_path / "a.mp4", b"\0\0\0\x18ftypisom\0\0\2\0isommp41" + bytes(40)), r"a video \(MP4\)"),
        (picture(tmp_path / "a.pdf"), "PDF"),
        (picture(tmp_path / "a.ico"), r"an image \(ICO\)"),
        (write(tmp_path / "a.jpg", "<html>Not found</html>"), "a text file"),
        (write(tmp_path / "a.onnx", b"\x08\x09\x12\x07"), "not an image"),
    ]:
        with pytest.raises(UserError, match=f"{path.name} is .*{words}") as caught:
            load_image(path)
        assert "damaged" not in str(caught.value) and "remove" not in str(caught.value)


def test_sixteen_bit_colour_with_lzw_and_rotation(tmp_path):
    values = np.random.default_rng(0).integers(0, 4096, (8, 12, 3), "u2")
    strip = io.BytesIO()
    Image.fromarray(values.reshape(8, 36)).save(strip, "TIFF", compression="tiff_lzw")
    tags = Image.open(strip).tag_v2
    compressed = strip.getvalue()[tags[273][0] :][: tags[279][0]]
    options = {"shape": values.shape, "dtype": "u2", "photometric": "rgb", "extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite(tmp_path / "a.tif", iter([compressed]), compression="zlib", **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:  # tifffile cannot write LZW by itself
        tiff.pages[0].tags["Compression"].overwrite(5)
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif"), array_to_rgb(np.rot90(values, -1)))
