"""Pickling of kernels that compile the same way in another process, such as a Dask worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from numba import cuda

from ..transport import _declare, _rebuild_dispatcher, with_absolute_paths
from .decorators import options_as_asked

if TYPE_CHECKING:
    from numba.cuda.compiler import ExternFunction
    from numba.cuda.dispatcher import CUDADispatcher


def reduce_dispatcher(stock: Callable[..., object], self: CUDADispatcher) -> object:
    options = options_as_asked(self)
    if options.get("link"):
        options["link"] = with_absolute_paths(options["link"])
    states = self._reduce_states() | {"targetoptions": options}
    caches = type(self._cache) is not cuda.core.caching.NullCache
    rebuild = cuda.serialize.custom_reduce(self._reduce_class(), states)
    return _rebuild_dispatcher, (*rebuild, caches)


def reduce_extern(stock: Callable[..., object], self: ExternFunction, protocol: int) -> object:
    """numba-cuda pickles a declaration without what makes it callable."""
    extern = getattr(self, "_numba_lto_extern", None)
    if extern is None:
        return stock(self, protocol)
    links = with_absolute_paths(extern.links)
    return _declare, (extern.name, extern.signature, links, extern.cooperative, extern.abi)
