"""Wrappers of ``cuda.jit`` and ``cuda.declare_device``. While off, they only take notes."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import switch

_POSITIONAL = (
    *("device", "inline", "forceinline", "link", "debug", "opt", "lineinfo", "cache"),
    *("launch_bounds", "lto", "shared_memory_carveout"),
)
_numbers = itertools.count()

declared_names: dict[str, None] = {}
"""The user's external functions, oldest first."""
deferred_signatures: dict[Any, list[Any]] | None = None
"""Set by `numba-lto build`. Kernels then stay lazy, and are noted here with their signatures."""


class Extern(NamedTuple):
    """The arguments of a ``declare_device`` call."""

    name: str
    signature: Any
    links: tuple[Any, ...]
    cooperative: bool
    abi: str
    number: int
    """Orders declarations of one name."""


def link_list(link: Any) -> list[Any]:
    """Take whatever was passed as ``link=``."""
    if isinstance(link, set | frozenset):
        return sorted(link, key=_sort_key)
    if isinstance(link, Iterable) and not isinstance(link, str | bytes | bytearray):
        return list(link)
    return [link] if link else []


def _sort_key(item: Any) -> tuple[str, str]:
    if isinstance(item, str | os.PathLike):
        return os.path.basename(item), os.fspath(item)
    return str(getattr(item, "name", "")), repr(
        getattr(item, "path", None) or getattr(item, "data", "")
    )


def options_as_asked(dispatcher: Any) -> dict[str, Any]:
    """A copy of its options, with the ``lto=`` that numba-cuda dropped while numba_lto was off."""
    lto = getattr(dispatcher, "_numba_lto_wants_lto", None)
    return dict(dispatcher.targetoptions, **({} if lto is None else {"lto": lto}))


def jit(stock: Callable[..., Any], func_or_sig: Any = None, *args: Any, **kwargs: Any) -> Any:
    if len(args) > len(_POSITIONAL) or not kwargs.keys().isdisjoint(_POSITIONAL[: len(args)]):
        return stock(func_or_sig, *args, **kwargs)  # it raises the TypeError
    options = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
    is_on = switch.is_enabled()
    if is_on:
        _settle(options)
    if is_on and deferred_signatures is not None and not options.get("device"):
        if signatures := _signatures(func_or_sig):
            return lambda func: _deferred(stock(func, **options), signatures)
        if func_or_sig is not None:
            return _deferred(stock(func_or_sig, **options), [])
    result = stock(func_or_sig, **options)
    if func_or_sig is not None:
        if is_on and options.get("link") and hasattr(result, "py_func"):
            from . import prefetch

            prefetch.expect(result)
        return result

    def decorate(func: Any) -> Any:
        if switch.is_enabled():
            return jit(stock, func, **options)  # stock's own second step drops lto=
        dispatcher = result(func)
        dispatcher._numba_lto_wants_lto = options.get("lto")  # for numba_lto.build
        return dispatcher

    return decorate


def _settle(options: dict[str, Any]) -> None:
    from ..toolchain import libraries

    if not isinstance(options.get("link", ()), list | tuple):
        options["link"] = link_list(options["link"])
    if options.get("lto") is not False and not libraries.can_optimize_at_link_time():
        if options.get("lto"):
            raise libraries.needs_nvjitlink("lto=True")
        options["lto"] = False


def _signatures(func_or_sig: Any) -> list[Any]:
    from numba.cuda.core import sigutils

    if sigutils.is_signature(func_or_sig):
        return [func_or_sig]
    return func_or_sig if isinstance(func_or_sig, list) else []


def _deferred(dispatcher: Any, signatures: list[Any]) -> Any:
    assert deferred_signatures is not None
    deferred_signatures[dispatcher] = signatures
    return dispatcher


def declare_device_function(
    stock: Callable[..., Any],
    name: str,
    restype: Any,
    argtypes: Any,
    link: Any,
    use_cooperative: bool,
    abi: str,
) -> Any:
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
    if not name.endswith("_nbst"):  # Numbast generates both sides of these, by the hundred
        declared_names[name] = None
    return template
