"""Video files, read and written a frame at a time through PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from fastrcnn.errors import UserError

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

# FFmpeg's readers, and their files' suffixes. Only these see users' files: others follow playlists to any address.
_CONTAINERS = {
    "mov": (".mp4", ".m4v", ".mov", ".3gp"),
    "matroska": (".mkv", ".webm"),
    "avi": (".avi",),
    "asf": (".wmv", ".asf"),
    "flv": (".flv",),
    "mpeg": (".mpg", ".mpeg", ".vob"),
    "mpegts": (".ts", ".mts", ".m2ts"),
    "mxf": (".mxf",),
    "ogg": (".ogv",),
    "h264": (".h264", ".264"),
    "hevc": (".h265", ".hevc"),
    "mjpeg": (".mjpeg", ".mjpg"),
}
VIDEO_SUFFIXES = frozenset(suffix for suffixes in _CONTAINERS.values() for suffix in suffixes)
USUAL_RATE = 25
MISSING_SECONDS = 1  # a healthy file's stated length can be a little more than its packets'
MICROSECONDS = 1_000_000
TICK = Fraction(1, 90000)
BT709 = 1  # FFmpeg's number for these primaries, transfer curve and matrix


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path) -> Iterator[tuple[Image.Image, float]]:
    """Each frame as upright RGB, with its seconds since the first. Damage is raised after the frames that survive."""
    with _opened(path) as container:
        yield from _upright_frames(container, path)


def estimate_frames(path: Path) -> int:
    """From the header alone, for a progress bar."""
    with suppress(UserError), _opened(path) as container:
        stream, seconds = container.streams.video[0], (container.duration or 0) / MICROSECONDS
        return stream.frames or round(seconds * float(stream.guessed_rate or USUAL_RATE))
    return 1


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    try:
        import av
    except ImportError as error:
        raise UserError(f"{path} is a video, which needs PyAV: pip install 'fastrcnn[video]'") from error
    options = {"format_whitelist": ",".join([*_CONTAINERS, "mpegvideo"]), "protocol_whitelist": "file"}
    try:
        with av.open(f"file:{path}", container_options=options) as container:
            if not container.streams.video:
                raise UserError(f"{path} has no pictures in it, only sound or data.")
            yield container
    except av.FFmpegError as error:
        raise UserError(
            f"{path} cannot be read as a video: {error.strerror}. Check the path, or export it again."
        ) from error


def _upright_frames(container: InputContainer, path: Path) -> Iterator[tuple[Image.Image, float]]:
    from av.video.reformatter import VideoReformatter

    interval = 1 / float(container.streams.video[0].guessed_rate or USUAL_RATE)
    converter, offset, time = VideoReformatter(), 0.0, -interval
    for index, frame in enumerate(_decode(container, path)):
        if index == 0:
            turns = _turns(frame)
        if frame.time is None:
            time += interval
        else:
            if index == 0 or frame.time + offset <= time:  # the clock starts again where recordings were joined
                offset = time + interval - frame.time
            time = frame.time + offset
        image = Image.fromarray(converter.reformat(frame, format="rgb24").to_ndarray())
        for turn in turns:
            image = image.transpose(turn)
        yield image, round(time, 6)


def _decode(container: InputContainer, path: Path) -> Iterator[VideoFrame]:
    import av

    stream = container.streams.video[0]
    count, damaged, end = 0, False, 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        damaged |= packet.is_corrupt
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            frames, damaged = [], True
        count += len(frames)
        yield from frames
    cut_short = 0 < end < (container.duration or 0) / MICROSECONDS - MISSING_SECONDS
    if damaged or cut_short or count == 0:
        raise UserError(f"{path} is damaged or cut short. {count:,} of its frames could be read.")


def _turns(frame: VideoFrame) -> list[Image.Transpose]:
    """What a player does to show the frame. Its matrix takes (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    needed = {
        Image.Transpose.TRANSPOSE: abs(b) > abs(a),
        Image.Transpose.FLIP_LEFT_RIGHT: a + c < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: b + d < 0,
    }
    return [turn for turn, is_needed in needed.items() if is_needed]


class VideoWriter:
    """An MP4 in the one form that every player takes: H.264 in 4:2:0, with even sides. Frames keep their times."""

    def __init__(self, file: BinaryIO, size: tuple[int, int]) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        self._size, self._converter = size, VideoReformatter()
        self._container = av.open(file, "w", format="mp4")
        # Without B-frames, packets stay in order, and an uneven frame rate gives the right length.
        options = {"preset": "veryfast", "crf": "20", "bf": "0", "rc-lookahead": "0"}
        self._stream = self._container.add_stream("libx264", USUAL_RATE, options)
        codec = self._stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)
        codec.pix_fmt, codec.time_base = "yuv420p", TICK
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        self._last_duration = round(1 / (USUAL_RATE * TICK))
        self._last_tick = -self._last_duration

    def write(self, image: Image.Image, time: float) -> None:
        import av

        if image.size != self._size:  # some streams change size midway
            image = ImageOps.pad(image, self._size)
        codec = self._stream.codec_context
        pixels = np.asarray(image.crop((0, 0, codec.width, codec.height)))
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame = self._converter.reformat(frame, format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
        tick = max(self._last_tick + 1, round(time / TICK))
        self._last_tick, self._last_duration = tick, tick - self._last_tick
        frame.pts, frame.time_base = tick, TICK
        self._mux(frame)

    def close(self) -> None:
        with self._container:
            self._mux(None)

    def _mux(self, frame: VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._last_duration  # MP4 needs it only for the last frame
            self._container.mux(packet)
