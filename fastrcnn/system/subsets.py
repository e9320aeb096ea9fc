"""A few items that stand for many."""

from collections.abc import Sequence


def evenly_spaced[Item](items: Sequence[Item], at_most: int) -> list[Item]:
    """In order from the first, and the same ones every time."""
    count = min(at_most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
