"""The size at which the network sees an image."""

from dataclasses import dataclass

from fastrcnn.config.schema import ImagesConfig, resolved

SHORTEST_SIDE = 32  # so that a sliver of an image still gives a feature map
SMALLEST_OBJECT, LARGEST_OBJECT = 12, 1.5  # in pixels and in crops, where another scale takes those beyond


@dataclass(frozen=True)
class Resizing:
    """With a `reference_side`, every image gets the zoom that an image of that short side would."""

    short_side: float
    long_side_limit: int
    multiple: int = 1
    reference_side: int | None = None

    def size(self, width: int, height: int) -> tuple[int, int]:
        """In whole numbers and without branches, so that an exported graph works out the very same size."""
        short, long = self.reference_side or min(width, height), max(width, height)
        return self._resized(width, short, long), self._resized(height, short, long)

    def _resized(self, side: int, short: int, long: int) -> int:
        numerator, denominator = self.short_side.as_integer_ratio()
        wanted = _rounded(side * numerator, short * denominator * self.multiple)
        most = _rounded(side * self.long_side_limit, long * self.multiple)
        return max(min(wanted, most), _rounded(SHORTEST_SIDE, self.multiple)) * self.multiple


def training_resizings(config: ImagesConfig, multiple: int = 1) -> list[Resizing]:
    return [_resizing(config, side, multiple) for side in sorted(resolved(config.short_sides))]


def inference_resizings(config: ImagesConfig, multiple: int = 1) -> list[Resizing]:
    """Smallest first."""
    return [_resizing(config, side, multiple) for side in sorted(config.tested_short_sides)]


def _resizing(config: ImagesConfig, side: int, multiple: int) -> Resizing:
    return Resizing(side, resolved(config.long_side_limit), multiple, resolved(config.reference_side))


def _rounded(numerator: int, denominator: int) -> int:
    """The nearest whole number to their ratio. Halves go to the even one, as with `round`."""
    is_odd = numerator // denominator % 2
    return (2 * numerator + denominator - 1 + is_odd) // (2 * denominator)
