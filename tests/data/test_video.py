import sys

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from fastrcnn import UserError
from fastrcnn.data.video import VideoWriter, estimate_frames, read_video
from tests.inference.fakes import spot, write_video


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def noise(count):
    return [Image.fromarray(one) for one in np.random.default_rng(0).integers(0, 255, (count, 48, 64, 3), np.uint8)]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_as_a_player_would(tmp_path, degrees, mirrored):
    expected = spot().rotate(degrees, expand=True)
    frames = list(read_video(write_video(tmp_path / "a.mov", [spot()] * 2, turn=(degrees, mirrored))))
    assert difference(frames[1][0], ImageOps.mirror(expected) if mirrored else expected) < 1


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("10:30 é.MP4", "libx264", "yuv420p10le"),
        ("a.mkv", "libx264", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.wmv", "wmv2", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
    ],
)
def test_each_kind_of_video_gives_its_frames_with_times_from_zero(tmp_path, monkeypatch, name, codec, pixels):
    path = write_video(tmp_path / name, [spot()] * 30, codec=codec, pixels=pixels)
    monkeypatch.chdir(tmp_path)
    images, times = zip(*read_video(path.relative_to(tmp_path)), strict=True)
    assert times == pytest.approx([index / 25 for index in range(30)])
    assert difference(images[-1], spot()) < 3


def test_a_written_video_is_even_sided_h264_with_the_same_times_and_colours(tmp_path):
    times, colour = [0, 0.01, 0.02, 0.5, 3, 3.04], (200, 40, 90)
    with (tmp_path / "a.mp4").open("wb") as file:
        writer = VideoWriter(file, (65, 47))
        for time in times:
            writer.write(Image.new("RGB", (65, 47) if time < 3 else (130, 94), colour), time)
        writer.close()
    with av.open(tmp_path / "a.mp4") as container:
        frames = list(container.decode(video=0))
        assert container.streams.video[0].codec_context.name == "h264"
        assert container.duration / 1e6 == pytest.approx(3.08, abs=0.01)
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert {(frame.width, frame.height, frame.format.name) for frame in frames} == {(66, 48, "yuv420p")}
    assert estimate_frames(tmp_path / "a.mp4") == len(times)
    for image, _ in read_video(tmp_path / "a.mp4"):
        assert image.getpixel((30, 20)) == pytest.approx(colour, abs=4)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_short_gives_what_it_has_and_then_says_so(tmp_path, name, options):
    path = write_video(tmp_path / name, noise(100), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(UserError, match="cut short"):
        frames.extend(read_video(path))
    assert 40 < len(frames) < 60


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", [spot()])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UserError, match=r"a\.mp4 cannot be read as a video"):
        next(read_video(tmp_path / "a.mp4"))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match=r"fastrcnn\[video\]"):
        next(read_video(tmp_path / "a.mp4"))
