"""Notice a change in many lists and dictionaries, quickly enough to do so for each kernel."""

import gc
from collections.abc import Iterable
from types import MappingProxyType


class Watch:
    def __init__(self, containers: Iterable[object]) -> None:
        self.containers = [
            gc.get_referents(each)[0] if type(each) is MappingProxyType else each
            for each in containers
        ]
        self._seen = gc.get_referents(*self.containers)

    def is_same(self) -> bool:
        """Both calls loop in C, and the comparison runs no Python code while items are the same."""
        try:
            return gc.get_referents(*self.containers) == self._seen
        except Exception:
            return False
