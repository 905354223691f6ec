"""The source tier: from a kernel's fingerprint to what the front end made of it.

An entry names the links only by their place among the kernel's declarations. The files are read
anew and go through the content tier, so nothing here depends on them.
"""

import builtins
import dataclasses
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from numba.cuda.core import config
from numba.cuda.core.callconv import _MinimalCallHelper

from .. import __version__, activity, settings
from ..binaries.model import Arch
from ..cache.entry import Entry
from ..cache.keys import Key
from ..cache.layers import Cache
from ..errors import CacheError
from ..pipeline.request import Declaration, KernelIR
from ..toolchain import libraries
from . import device_functions, registrations, warning_notes
from .decorators import link_list
from .fingerprint import Fingerprint
from .frontend import Lowered
from .values import Unprovable, is_library_module

_DUMPS = ("ANNOTATE", "DUMP_BYTECODE", "DUMP_CFG", "DUMP_IR", "DUMP_LLVM", "DUMP_SSA", "HTML")
_FLAGS = ("cooperative", "calls_reshape", "calls_nrt")


def importable_name(module: str) -> str:
    """A script is built ahead of time by importing it, so bundles know it by that name."""
    main = sys.modules["__main__"]
    if module in ("__main__", "__mp_main__"):
        if spec := getattr(main, "__spec__", None):
            return str(spec.name)
        if path := getattr(main, "__file__", None):
            return str(os.path.splitext(os.path.basename(path))[0])
    return module


def as_imported(ir: KernelIR) -> KernelIR:
    """Give a script's functions the symbols that they had when a bundle was built from it."""
    mangled = "".join(f"{len(part)}{part}" for part in importable_name("__main__").split("."))
    if not re.fullmatch(r"\w+", mangled, re.ASCII):
        return ir

    def rename(text: str) -> str:
        return re.sub(r'(?<=@")_Z[^"]*', lambda m: m[0].replace("8__main__", mangled), text)

    entry_name = ir.entry_name.replace("8__main__", mangled)
    return dataclasses.replace(ir, modules=tuple(map(rename, ir.modules)), entry_name=entry_name)


def is_bundled(name: str, cache: Cache) -> bool:
    return cache.is_bundled(Key("link", name, {}))


def kernel_name(dispatcher: Any) -> str:
    function = dispatcher.py_func
    return f"{importable_name(function.__module__)}.{function.__qualname__}"


def strict_view(dispatcher: Any, cache: Cache) -> Cache:
    """The cache that this kernel may use."""
    name = kernel_name(dispatcher)
    if settings.current().strict_bundles and is_bundled(name, cache):
        return cache.only_bundles(strict_for=name)
    return cache


def lowered(
    dispatcher: Any,
    argtypes: tuple[Any, ...],
    arch: Arch,
    cache: Cache,
    run_front_end: Callable[[], Lowered],
    *,
    wanted: bool,
    may_wait: bool,
) -> Lowered:
    name = kernel_name(dispatcher)
    wanted = wanted or settings.current().cache in ("all", "verify")
    if not (wanted and cache.store):
        cache = cache.only_bundles(cache.strict_for)
        if not cache.is_bundled(Key("frontend", name, {})):
            reason = "the cache is off" if wanted else "no cache=True"
            return _uncached(name, reason, run_front_end)
    try:
        fingerprint = _prove(dispatcher, argtypes)
    except Unprovable as why:
        if cache.strict_for:
            raise CacheError(
                f"{name} cannot be matched with its bundle: {why}. Change that, or unset "
                "NUMBA_LTO_STRICT_BUNDLES to compile the kernel here."
            ) from None
        return _uncached(name, f"cannot be proven: {why}", run_front_end)

    fresh: list[Lowered] = []

    def build() -> Entry:
        links = link_list(dispatcher.targetoptions.get("link"))
        fresh.append(run_front_end())
        try:
            if link_list(dispatcher.targetoptions.get("link")) != links:
                raise Unprovable("code was linked to it during lowering")
            if _prove(dispatcher, argtypes).summary != fingerprint.summary:
                raise Unprovable("it changed while it was being compiled")
            return _to_entry(fresh[0], fingerprint, dispatcher.targetoptions.get("debug", False))
        except Unprovable as why:
            return Entry((), storable=False, unreported_miss=f"cannot be proven: {why}")

    parts = fingerprint.parts | {
        "target": str(arch),
        "libNVVM": libraries.find("nvvm").identity,
        "numba_lto": __version__,
    }
    modules = fingerprint.modules
    key = Key("frontend", name, parts | {"module names": repr(modules)})
    imported = Key(
        "frontend", name, parts | {"module names": repr([*map(importable_name, modules)])}
    )
    aliases = [imported] if imported != key else []
    entry = cache.fetch(key, build, aliases=aliases, may_wait=may_wait)
    if fresh:
        return fresh[0]
    warning_notes.repeat(entry.notes["warnings"], dispatcher.py_func)
    return _from_entry(entry, fingerprint)


def _uncached(name: str, reason: str, run_front_end: Callable[[], Lowered]) -> Lowered:
    with activity.step("frontend", name) as step:
        step.miss = reason
        return run_front_end()


def _prove(dispatcher: Any, argtypes: tuple[Any, ...]) -> Fingerprint:
    config.reload_config()
    if dump := next((name for name in _DUMPS if getattr(config, name, None)), None):
        raise Unprovable(f"NUMBA_{dump} needs the front end to run")
    try:
        fingerprint = device_functions.prove(dispatcher, argtypes)
    except RecursionError:
        raise Unprovable("a value is nested too deeply") from None
    registrations.refuse_foreign(fingerprint.reached)
    return fingerprint


def _to_entry(result: Lowered, fingerprint: Fingerprint, debug: bool) -> Entry:
    if result.launch_config_sensitive:
        raise Unprovable("it depends on its launch configuration")
    if result.result.library.referenced_objects:
        raise Unprovable("it captures a device array")
    if result.other_links:
        raise Unprovable("code was linked to it during lowering")
    known = {dispatcher.py_func.__code__ for dispatcher in fingerprint.dispatchers}
    warned = set(result.warnings)
    for origin in filter(None, map(device_functions.origin, result.libraries)):
        warned.update(origin.warnings)  # it may have been compiled for an earlier kernel
        function = origin.function
        if function.__code__ not in known and not is_library_module(function.__module__):
            raise Unprovable(f"{function.__qualname__} was compiled into it unforeseen")
    if any(" at 0x" in warning.message for warning in warned):
        raise Unprovable("Numba warns of it by its address, as for debug=True with no source file")
    if not all(extern in fingerprint.externs for extern in result.externs):
        raise Unprovable("it calls a declared function that was not foreseen")
    description = {
        "entry": result.ir.entry_name,
        "declarations": result.ir.declarations,
        "loops": result.ir.loops_over_linked_code,
        "externs": [fingerprint.externs.index(extern) for extern in result.externs],
        "shims": result.shims,
        "exceptions": _exceptions(result.call_helper) if debug else [],
        **{flag: getattr(result, flag) for flag in _FLAGS},
    }
    blobs = json.dumps(description).encode(), *map(str.encode, result.ir.modules)
    return Entry(blobs, {"warnings": sorted(warned)})


def _exceptions(call_helper: Any) -> list[Any]:
    """Only a debug kernel raises them."""
    described = []
    for code, (kind, args, place) in call_helper.exceptions.items():
        is_builtin = kind is not None and getattr(builtins, kind.__name__, None) is kind
        if not is_builtin or any(type(arg) not in (str, int, bool) for arg in args or ()):
            raise Unprovable("it raises an exception that cannot be stored")
        described.append([code, kind.__name__, args, place])
    return described


def _from_entry(entry: Entry, fingerprint: Fingerprint) -> Lowered:
    description = json.loads(entry.blobs[0])
    declarations = [Declaration(*fields) for fields in description["declarations"]]
    call_helper = _MinimalCallHelper()
    for code, kind, args, place in description["exceptions"]:
        arguments = None if args is None else tuple(args)
        call_helper.exceptions[code] = getattr(builtins, kind), arguments, place
    externs = [fingerprint.externs[index] for index in description["externs"]]
    return Lowered(
        KernelIR(
            tuple(blob.decode() for blob in entry.blobs[1:]),
            description["entry"],
            tuple(d._replace(parameters=tuple(d.parameters)) for d in declarations),
            description["loops"],
        ),
        sorted(externs, key=lambda extern: (extern.name, extern.number)),
        [(name, text) for name, text in description["shims"]],
        call_helper=call_helper,
        skipped_callees=fingerprint.dispatchers[1:],
        **{flag: description[flag] for flag in _FLAGS},
    )
