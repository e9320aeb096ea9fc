"""A backend that needs no network, and videos for it to look at."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from fastrcnn.structures import Detections

BOX = [8, 4, 24, 16]


class BrightSpots:
    """Finds the box around the red pixels and the one around the green, and scores each by its brightness."""

    def __init__(self, classes=("red", "green"), threshold=None, searches=False):
        self.classes, self.threshold, self.searches, self.lowest_score = classes, threshold, searches, 0.001
        self.calls, self.on_call = 0, lambda number: None

    def propose(self, image):
        return np.array([[0, 0, *image.size]], np.float32)

    def detect(self, image, proposals, threshold):
        self.calls += 1
        self.on_call(self.calls)
        assert image.mode == "RGB"
        boxes, scores, labels = [], [], []
        for label, band in enumerate(image.split()[:2], 1):
            if (peak := band.getextrema()[1]) > 20:
                boxes.append(Image.fromarray(np.asarray(band) > peak // 2).getbbox())
                scores.append(peak / 255)
                labels.append(label)
        boxes = np.array(boxes, np.float32).reshape(-1, 4)
        return Detections(boxes, np.array(scores, np.float32), np.array(labels, np.int64), self.classes).above(
            threshold
        )


def spot(red=255, box=BOX, size=(64, 48)):
    image = Image.new("RGB", size)
    image.paste((red, 0, 0), box)
    return image


def saved(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or spot()).save(path, **options)
    return path


def write_video(path, images, times=None, turn=None, codec="libx264", pixels="yuv444p", **options):
    """`times` are in milliseconds, and `turn` is the display matrix's (degrees anticlockwise, mirrored)."""
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 25, {"preset": "ultrafast", "crf": "4"} if codec == "libx264" else {})
        stream.codec_context.width, stream.codec_context.height = images[0].size
        stream.codec_context.pix_fmt = pixels
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = times[index] if times else 40 * index, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
