"""Numba orders the assignments at the end of a block by the hash seed. This sorts them."""

from collections.abc import Callable
from typing import Any


def prune_phis(stock: Callable[..., None], self: object, runner: Any) -> None:
    stock(self, runner)
    for state in runner.finished:
        phis = sorted(state._outgoing_phis.items())
        state._outgoing_phis.clear()
        state._outgoing_phis.update(phis)
