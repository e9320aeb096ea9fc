"""From training samples to what the frozen layers give for them, which is computed once where there is room."""

import math
import threading
import time
from collections.abc import Hashable

import torch
from torch import Tensor

from fastrcnn.data.images import load_image
from fastrcnn.data.transforms import Resize, as_pixels
from fastrcnn.modeling.backbone import Backbone
from fastrcnn.modeling.backbones.fast_layers import for_inference
from fastrcnn.system.devices import Runtime
from fastrcnn.training.feature_cache import FeatureCache
from fastrcnn.training.views import Sample, View


class Encoder:
    """`seconds` and `pixels` add up the work that the cache has taken, which won't come again."""

    def __init__(self, backbone: Backbone, resize: Resize, runtime: Runtime, cache: FeatureCache) -> None:
        self.resize, self.runtime, self.cache = resize, runtime, cache
        self.seconds, self.pixels = 0.0, 0
        self._backbone = for_inference(backbone, runtime.dtype, frozen_only=True)

    def load(self, view: View) -> Tensor | None:
        """The view's pixels, if they will be needed: the work that can be done ahead, on any thread."""
        if _key(view) in self.cache or (len(view.siblings) > 1 and not self.cache.is_full):
            return None  # a batch of tiled images, all decoded at once, would fill the memory
        started, image, transform = time.perf_counter(), view.image, view.transform
        if transform.crop == (0, 0, image.width, image.height):  # then a large JPEG may be decoded smaller
            decoded = load_image(image.path, transform.size)
            transform = transform._replace(crop=(0, 0, *decoded.size))
        else:
            decoded = load_image(image.path)
        pixels = transform.apply_to_pixels(as_pixels(decoded), self.resize)
        if threading.current_thread() is threading.main_thread() and not self.cache.is_full:
            self.seconds += time.perf_counter() - started
        return self.runtime.put(pixels)

    def frozen_maps(self, sample: Sample, pixels: Tensor | None) -> list[Tensor]:
        """`pixels` are what `load` gave."""
        view, crop = sample
        if _key(view) in self.cache:
            maps = self.cache[_key(view)]
        else:
            maps = self._encode_tiles(view) if pixels is None else self._encode(view, pixels)
        if crop:
            maps = [crop.apply_to_map(own, view.transform.size[0] // own.shape[3]) for own in maps]
        return [own.to(self.runtime.dtype, memory_format=torch.channels_last) for own in maps]

    def _encode_tiles(self, view: View) -> list[Tensor]:
        """Gives the view's maps, and caches the image's other tiles while its file is decoded."""
        started = time.perf_counter()
        pixels = as_pixels(load_image(view.image.path))
        self.seconds += time.perf_counter() - started
        maps = self._encode(view, view.transform.apply_to_pixels(pixels, self.resize))
        for tile in (view._replace(transform=transform) for transform in view.siblings):
            if not self.cache.is_full and _key(tile) not in self.cache:
                self._encode(tile, tile.transform.apply_to_pixels(pixels, self.resize))
        return maps

    def _encode(self, view: View, pixels: Tensor) -> list[Tensor]:
        started = time.perf_counter()
        with torch.no_grad():  # one view at a time, so that the result doesn't depend on what else is cached
            maps = self._backbone.frozen_maps(self.runtime.put(pixels))
        if self.runtime.dtype != torch.float32:
            maps = [own.to(self.runtime.dtype) for own in maps]
        self.cache.offer(_key(view), maps)
        if _key(view) in self.cache:
            self.seconds += time.perf_counter() - started
            self.pixels += math.prod(view.transform.size)
        return maps


def _key(view: View) -> Hashable:
    """Training may decode a JPEG at a fraction of its size, so it doesn't share evaluation's entries."""
    return "training", view.image.digest, view.transform
