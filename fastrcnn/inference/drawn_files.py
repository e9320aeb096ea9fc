"""`predict`'s drawn photos and videos, made on other threads while the network goes on."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from PIL import Image

from fastrcnn.data.names import fold
from fastrcnn.data.predict_output import DRAWN_PHOTO, DRAWN_VIDEO
from fastrcnn.data.video import VideoWriter
from fastrcnn.inference.frames import PHOTO_THREADS, Frame
from fastrcnn.reporting.drawing import draw_result
from fastrcnn.structures import Detections
from fastrcnn.system.console import say
from fastrcnn.system.outputs import OutputFolder

LONGEST_STEM = 200  # bytes; file systems take 255 for the whole name


class DrawnFiles(ExitStack):
    """Closing it waits for the last drawing. One that fails is said and noted in `failed`, and stops nothing."""

    def __init__(self, folder: OutputFolder) -> None:
        super().__init__()
        self.failed: list[Path] = []
        self._folder = folder
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = {}
        self._video: VideoWriter | None = None
        self._video_source, self._video_files = Path(), ExitStack()
        self.callback(self._finish_video)
        self._drawing = self.enter_context(ThreadPoolExecutor(PHOTO_THREADS))
        self._saving = self.enter_context(ThreadPoolExecutor(1))  # one, to keep a video's frames in order
        self._pending: deque[Future[None]] = deque()

    def add(self, frame: Frame, detections: Detections) -> None:
        assert frame.path is not None
        drawn = self._drawing.submit(draw_result, frame.image, detections)
        self._pending.append(self._saving.submit(self._save, drawn, frame.path, frame.number, frame.time))
        if len(self._pending) > PHOTO_THREADS:  # so that memory stays flat
            self._pending.popleft().result()

    def _save(self, drawn: Future[Image.Image], source: Path, page: int | None, time: float | None) -> None:
        if source != self._video_source:
            self._finish_video()
        try:
            if time is None:
                self._save_photo(drawn.result(), source, page)
            elif source not in self.failed:
                self._add_to_video(drawn.result(), source, time)
        except Exception as error:  # whatever it is, the detections matter more
            self._fail(source, error)

    def _save_photo(self, image: Image.Image, source: Path, page: int | None) -> None:
        name = self._free_name(source, DRAWN_PHOTO if page is None else f".{page}{DRAWN_PHOTO}")
        with self._folder.adding() as staging:
            image.save(staging / name, quality=90, subsampling=0)  # subsampling would blur thin coloured lines

    def _add_to_video(self, image: Image.Image, source: Path, time: float) -> None:
        if self._video is None:
            with ExitStack() as files:
                staging = files.enter_context(self._folder.adding())
                file = files.enter_context((staging / self._free_name(source, DRAWN_VIDEO)).open("wb"))
                self._video = VideoWriter(file, image.size)
                files.callback(self._video.close)
                self._video_source, self._video_files = source, files.pop_all()
        self._video.write(image, time)

    def _finish_video(self) -> None:
        self._video = None
        try:
            self._video_files.close()
        except Exception as error:
            self._fail(self._video_source, error)

    def _free_name(self, source: Path, suffix: str) -> str:
        """`a.boxes.jpg`, then `a-2.boxes.jpg` for another `a`. Some file systems ignore case."""
        stem = source.stem.encode(errors="replace")[:LONGEST_STEM].decode(errors="ignore")
        name = stem + suffix
        numbers = self._numbers.setdefault(fold(name), count(2))
        while fold(name) in self._taken:
            name = f"{stem}-{next(numbers)}{suffix}"
        self._taken.add(fold(name))
        return name

    def _fail(self, source: Path, error: Exception) -> None:
        if source not in self.failed:
            say(f"The drawing of {source} could not be saved: {error}")
            self.failed.append(source)
