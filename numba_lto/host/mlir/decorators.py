"""What is noted of each dispatcher and declaration as it is made, also while numba_lto is off."""

import inspect
from collections.abc import Callable

from ... import takeover
from ...kernels import decorated
from ...kernels.protocol import Dispatcher
from ..link_items import link_list
from .activation import ACTIVATION

CHIP = "_numba_lto_chip"
"""The user's ``chip=``. The host writes the GPU's over a missing one."""


def init(
    stock: Callable[..., None],
    self: Dispatcher,
    py_func: object,
    targetoptions: dict[str, object] | None = None,
) -> None:
    is_on, options = ACTIVATION.is_enabled(), targetoptions or {}
    if is_on and not isinstance(options.get("link", ()), list | tuple):
        options["link"] = link_list(options["link"])
    stock(self, py_func, targetoptions)
    setattr(self, CHIP, options.get("chip"))
    if inspect.isfunction(py_func) and not options.get("device"):
        ACTIVATION.note_kernel(self)
        if takeover.current:
            takeover.current.kernels[self] = []


def declare(
    stock: Callable[..., None], self: object, name: str, *args: object, **named: object
) -> None:
    stock(self, name, *args, **named)
    decorated.declare(name)
