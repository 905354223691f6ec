"""A store is a place that holds entries by name: the user's folder, a bundle or a remote cache."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from .entry import Entry


class Store(Protocol):
    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Entry]]:
        """Yield the entries that are there and whole. A slow store may ask for all at once."""


def free_name(names: Sequence[str], held: dict[str, Entry]) -> str:
    """Choose where to put one more variant: in an empty place, or else over the oldest."""
    return min(names, key=lambda name: held[name].notes.get("built", 0) if name in held else -1)
