"""Wrappers of ``cuda.jit`` and ``cuda.declare_device``. While off, they only take notes."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import takeover
from ...kernels import decorated
from ..link_items import link_list
from .activation import ACTIVATION

if TYPE_CHECKING:
    from numba.cuda import types
    from numba.cuda.dispatcher import CUDADispatcher
    from numba.cuda.typing import Signature

_numbers = itertools.count()


class Extern(NamedTuple):
    """The arguments of a ``declare_device`` call."""

    name: str
    signature: Signature
    links: tuple[object, ...]
    cooperative: bool
    abi: str
    number: int
    """Orders declarations of one name."""


def options_as_asked(dispatcher: CUDADispatcher) -> dict[str, object]:
    """Copy its options, with the ``lto=`` that numba-cuda dropped while numba_lto was off."""
    lto = getattr(dispatcher, "_numba_lto_wants_lto", None)
    return dict(dispatcher.targetoptions, **({} if lto is None else {"lto": lto}))


def jit(stock: Callable[..., CUDADispatcher], *args: object, **kwargs: object) -> object:
    named = inspect.signature(stock).bind(*args, **kwargs).arguments
    func_or_sig = named.pop("func_or_sig", None)
    options = named.pop("kws", {}) | named
    is_on = ACTIVATION.is_enabled()
    if is_on:
        _settle(options)
    if is_on and takeover.current and not options.get("device"):
        if signatures := _signatures(func_or_sig):
            return lambda func: _deferred(stock(func, **options), signatures)
        if func_or_sig is not None:
            return _deferred(stock(func_or_sig, **options), [])
    result = stock(func_or_sig, **options)
    if func_or_sig is not None:
        return _noted(result)

    def decorate(func: object) -> object:
        if ACTIVATION.is_enabled():
            return jit(stock, func, **options)  # stock's own second step drops lto=
        dispatcher = result(func)
        dispatcher._numba_lto_wants_lto = options.get("lto")  # for numba_lto.build
        return _noted(dispatcher)

    return decorate


def _noted(result: CUDADispatcher) -> object:
    is_dispatcher = inspect.isfunction(getattr(result, "py_func", None))
    if is_dispatcher and not result.targetoptions.get("device"):
        ACTIVATION.note_kernel(result)
    return result


def _settle(options: dict[str, object]) -> None:
    from ...toolkit import libraries

    if not isinstance(options.get("link", ()), list | tuple):
        options["link"] = link_list(options["link"])
    if options.get("lto") is not False and not have_nvjitlink(libraries.can_optimize_at_link_time):
        if options.get("lto"):
            raise libraries.needs_nvjitlink("lto=True")
        options["lto"] = False


def have_nvjitlink(stock: Callable[[], bool]) -> bool:
    """Say yes also for a portable bundle, whose kernels keep their options with no linker."""
    from ...cache import layers

    return any(row.is_portable for row in layers.bundled_kernels()) or stock()


def _signatures(func_or_sig: object) -> list[object]:
    from numba.cuda.core import sigutils

    if sigutils.is_signature(func_or_sig):
        return [func_or_sig]
    return func_or_sig if isinstance(func_or_sig, list) else []


def _deferred(dispatcher: CUDADispatcher, signatures: list[object]) -> object:
    assert takeover.current
    takeover.current.kernels[dispatcher] = signatures
    return dispatcher


def declare_device_function(
    stock: Callable[..., Any],
    name: str,
    restype: types.Type,
    argtypes: Iterable[types.Type],
    link: object,
    use_cooperative: bool,
    abi: str,
) -> object:
    template = stock(name, restype, argtypes, link, use_cooperative, abi)
    function = template.key
    links = tuple(link_list(link))
    extern = Extern(name, function.sig, links, bool(use_cooperative), abi, next(_numbers))
    function._numba_lto_extern = extern
    # numba-cuda keeps the links in a set, on a library that kernels then refer to.
    context = sys.modules["numba.cuda.descriptor"].cuda_target.target_context
    for _, implementation in context._defns[function].versions:
        for library in implementation.libs:
            library._numba_lto_extern = extern
    decorated.declare(name)
    return template
