"""The time that a run has left besides its steps: filling the feature cache, and validating."""

from fastrcnn.system import distributed
from fastrcnn.training.examples import TrainingBatches

FORWARD_SHARE = 0.5  # what detecting on a pixel takes of the time of training on it, until it has been measured


class Forecast:
    def __init__(self, batches: TrainingBatches, steps: int, validation_pixels: int, validations: int) -> None:
        samples, ranks = batches.samples, distributed.world_size()
        self._encoder, self._validations = batches.encoder, validations
        self._to_cache = self._encoder.pixels + samples.pixels_to_encode(steps * batches.images_per_step) / ranks
        self._validation_pixels = validation_pixels / ranks
        self._pixels_per_step = samples.pixels_per_sample() * batches.images_per_step / ranks
        self._caching_seconds = self._encoder.seconds
        self._validation_seconds: float | None = None

    def new_caching_seconds(self) -> float:
        """Since the last call. They fell within steps, but later steps won't have them."""
        before, self._caching_seconds = self._caching_seconds, self._encoder.seconds
        return self._caching_seconds - before

    def note_validation(self, seconds: float) -> None:
        self._validations -= 1
        if self._validation_seconds is None and not self._encoder.cache.is_full:
            seconds = max(0, seconds - self._validation_pixels * self._seconds_per_pixel())
        self._validation_seconds = seconds

    def seconds_besides_steps(self, seconds_per_step: float) -> float:
        pixels = 0.0 if self._encoder.cache.is_full else max(0, self._to_cache - self._encoder.pixels)
        each = self._validation_seconds
        if each is None:
            pixels += self._validation_pixels
            each = FORWARD_SHARE * seconds_per_step * self._validation_pixels / self._pixels_per_step
        return pixels * self._seconds_per_pixel() + self._validations * each

    def _seconds_per_pixel(self) -> float:
        return self._encoder.seconds / max(1, self._encoder.pixels)
