"""Pickling, for all hosts. Stored pickles name the private functions, which must stay here."""

import importlib
import os
from collections.abc import Callable
from typing import Any

from .. import _startup
from ..pipeline.inputs import absolute
from . import hosts, switch
from .link_items import link_list


def with_absolute_paths(link: object) -> list[object]:
    """List the items with absolute paths, since the receiver has another current directory."""
    return [
        absolute(os.fsdecode(item)) if isinstance(item, str | os.PathLike) else item
        for item in link_list(link)
    ]


def reduce_dispatcher(stock: Callable[..., object], self: object) -> object:
    pickles = importlib.import_module(f"{__package__}.travel.pickles")
    return pickles.reduce(_host_of(self).carrier, self) or stock(self)


def reduce_declaration(stock: Callable[..., object], self: object, protocol: int) -> object:
    """Pickle a declaration with what makes it callable, which the hosts leave out."""
    return _host_of(self).carrier.declaration(self) or stock(self, protocol)


def _host_of(value: object) -> Any:
    packages = (cls.__module__.partition(".")[0] for cls in type(value).__mro__)
    return hosts.load(next(filter(None, map(_startup.PACKAGES.get, packages))))


def _rebuild_dispatcher(
    rebuild: Callable[..., Any], arguments: tuple[object, ...], caches: bool
) -> object:
    """Open a kernel that was pickled in format 1."""
    switch.enable()
    dispatcher = rebuild(*arguments)
    if caches:
        dispatcher.enable_caching()
    return dispatcher


def _declare(*arguments: object) -> object:
    return _declare_on("numba_cuda", *arguments)


def _declare_on(folder: str, *arguments: object) -> object:
    switch.enable()
    package = _startup.host_module(folder, "activation").ACTIVATION.package
    return importlib.import_module(package).declare_device(*arguments)
