"""From training samples to what the frozen layers give for them, which is computed once where there is room."""

import math
import threading
import time
from collections.abc import Hashable

import torch
from torch import Tensor

from fastrcnn.data.images import load_image
from fastrcnn.data.transforms import Resize, Transform, as_pixels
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

    def load(self, view: View) -> dict[Transform, Tensor]:
        """The work that can be done ahead, on any thread."""
        if _key(view, view.transform) in self.cache:
            return {}
        started, image, transform = time.perf_counter(), view.image, view.transform
        if transform.crop == (0, 0, image.width, image.height):  # then a large JPEG may be decoded smaller
            decoded = load_image(image.path, transform.size)
            whole = transform._replace(crop=(0, 0, *decoded.size))
            loaded = {transform: self.runtime.put(whole.apply_to_pixels(as_pixels(decoded), self.resize))}
        else:
            pixels = as_pixels(load_image(image.path))
            siblings = [tile for tile in view.siblings if not self.cache.is_full and _key(view, tile) not in self.cache]
            tiles = {transform, *siblings}
            loaded = {tile: tile.apply_to_pixels(pixels, self.resize) for tile in tiles}
        if threading.current_thread() is threading.main_thread() and not self.cache.is_full:
            self.seconds += time.perf_counter() - started
        return loaded

    def frozen_maps(self, sample: Sample, loaded: dict[Transform, Tensor]) -> list[Tensor]:
        view, crop = sample
        for tile in loaded.keys() - {view.transform}:
            if not self.cache.is_full:
                self._view_maps(view, tile, loaded)
        maps = self._view_maps(view, view.transform, loaded)
        if crop:
            maps = [crop.apply_to_map(own, view.transform.size[0] // own.shape[3]) for own in maps]
        return [own.to(self.runtime.dtype, memory_format=torch.channels_last) for own in maps]

    def _view_maps(self, view: View, transform: Transform, loaded: dict[Transform, Tensor]) -> list[Tensor]:
        key = _key(view, transform)
        if key in self.cache:
            return self.cache[key]
        started = time.perf_counter()
        with torch.no_grad():  # one view at a time, so that the result doesn't depend on what else is cached
            maps = self._backbone.frozen_maps(self.runtime.put(loaded[transform]))
        if self.runtime.dtype != torch.float32:
            maps = [own.to(self.runtime.dtype) for own in maps]
        self.cache.offer(key, maps)
        if key in self.cache:
            self.seconds += time.perf_counter() - started
            self.pixels += math.prod(transform.size)
        return maps


def _key(view: View, transform: Transform) -> Hashable:
    """Training may decode a JPEG at a fraction of its size, so it doesn't share evaluation's entries."""
    return "training", view.image.digest, transform
