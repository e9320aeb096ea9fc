"""From image files to encoded images, remembering what the frozen layers gave."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from fastrcnn.data.framing import Framing
from fastrcnn.data.transforms import framed_pixels
from fastrcnn.modeling.backbones.fast_layers import for_inference
from fastrcnn.modeling.network import FastRCNN
from fastrcnn.modeling.poolers import EncodedImage
from fastrcnn.system.devices import Runtime
from fastrcnn.training.feature_cache import FeatureCache


class View(NamedTuple):
    """One framing of one image, on the device."""

    pixels: Tensor | None  # left out where the cache makes them needless
    zoom: Tensor  # (4,)
    size: Tensor  # (4,)
    key: Hashable | None


class Encoder:
    """Keeps up to `budget` bytes of frozen features."""

    def __init__(self, model: FastRCNN, runtime: Runtime, budget: float = 0) -> None:
        self.runtime = runtime
        self._frozen = for_inference(model, runtime.dtype, frozen_only=True)
        self._kept = FeatureCache(budget)

    @property
    def cached_views(self) -> int:
        return len(self._kept)

    def view(self, load: Callable[[], Image.Image], framing: Framing, identity: Hashable | None = None) -> View:
        """The work that can be done ahead, on any thread. Pixels without an `identity` are not cached."""
        key = None if identity is None else (identity, framing)
        pixels = None if key in self._kept else self.runtime.put(framed_pixels(load(), framing))
        size, resized = (torch.tensor(sides * 2, dtype=torch.float32) for sides in (framing.full_size, framing.size))
        return View(pixels, self.runtime.put(resized / size), self.runtime.put(size), key)

    def encode(self, model: FastRCNN, views: Sequence[View]) -> list[EncodedImage]:
        frozen = [self._frozen_maps(view) for view in views]
        return model.encode(frozen, [view.zoom for view in views], [view.size for view in views])

    def _frozen_maps(self, view: View) -> list[Tensor]:
        if view.key in self._kept:
            return self._kept[view.key]
        assert view.pixels is not None
        with torch.no_grad():  # one image at a time, so that the result doesn't depend on what else is cached
            maps = self._frozen.frozen_maps(view.pixels)
        maps = [feature_map.to(self.runtime.dtype, memory_format=torch.channels_last) for feature_map in maps]
        if view.key is not None:
            self._kept.offer(view.key, maps)
        return maps
