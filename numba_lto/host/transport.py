"""Pickle kernels so that they compile the same way in another process, such as a Dask worker."""

import os
from collections.abc import Callable
from typing import Any

from ..pipeline.inputs import absolute
from . import switch
from .decorators import link_list, options_as_asked


def _portable(link: Any) -> list[Any]:
    """The receiver has another current directory."""
    return [
        absolute(os.fsdecode(item)) if isinstance(item, str | os.PathLike) else item
        for item in link_list(link)
    ]


def reduce_dispatcher(stock: Callable[..., Any], self: Any) -> Any:
    from numba.cuda.core.caching import NullCache
    from numba.cuda.serialize import custom_reduce

    options = options_as_asked(self)
    if options.get("link"):
        options["link"] = _portable(options["link"])
    states = self._reduce_states() | {"targetoptions": options}
    caches = type(self._cache) is not NullCache
    return _rebuild_dispatcher, (*custom_reduce(self._reduce_class(), states), caches)


def _rebuild_dispatcher(
    rebuild: Callable[..., Any], arguments: tuple[Any, ...], caches: bool
) -> Any:
    switch.enable()
    dispatcher = rebuild(*arguments)
    if caches:
        dispatcher.enable_caching()
    return dispatcher


def reduce_extern(stock: Callable[..., Any], self: Any, protocol: int) -> Any:
    """numba-cuda pickles a declaration without what makes it callable."""
    extern = getattr(self, "_numba_lto_extern", None)
    if extern is None:
        return stock(self, protocol)
    links = _portable(extern.links)
    return _declare, (extern.name, extern.signature, links, extern.cooperative, extern.abi)


def _declare(*arguments: Any) -> Any:
    switch.enable()
    from numba import cuda

    return cuda.declare_device(*arguments)
