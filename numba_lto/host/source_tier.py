"""The source tier: the cache from a kernel's fingerprint to what the front end made of it.

An entry names the links only by their place among the kernel's declarations. The files are read
anew and go through the content tier, so nothing here depends on them.
"""

import os
import sys
from collections.abc import Callable
from types import ModuleType

from .. import activity, settings
from ..activity import Cause, Miss
from ..cache.entry import Entry
from ..cache.keys import Key
from ..cache.layers import Cache
from ..errors import CacheError
from ..proof import bytecode
from ..proof.fingerprint import Fingerprint
from ..proof.purity import VOUCH
from ..proof.rules import FOLLOWS_TOOLKIT
from ..proof.values import Unprovable
from ..proof.vouching import NVMATH_COMPILER
from ..toolchain import libraries
from . import vouched_entries
from .protocol import Dispatcher, Host, KernelSpec, Result, Spec

FrontEnd = Callable[[bool], Result]
"""Its argument says whether the kernel is proven."""


def importable_name(module: str) -> str:
    """A script is built ahead of time by importing it, so bundles know it by that name."""
    main = sys.modules["__main__"]
    if module in ("__main__", "__mp_main__"):
        if spec := getattr(main, "__spec__", None):
            return str(spec.name)
        if path := getattr(main, "__file__", None):
            return str(os.path.splitext(os.path.basename(path))[0])
    return module


def kernel_name(dispatcher: Dispatcher) -> str:
    function = dispatcher.py_func
    return f"{importable_name(function.__module__)}.{function.__qualname__}"


def is_bundled(spec: KernelSpec, cache: Cache) -> bool:
    return cache.is_bundled(Key("link", spec.request.name, {}))


def strict_view(spec: KernelSpec, cache: Cache) -> Cache:
    """The cache that this kernel may use."""
    if settings.current().strict_bundles and is_bundled(spec, cache):
        return cache.only_bundles(strict_for=spec.request.name)
    return cache


def fetch(
    host: Host[Spec, Result], spec: Spec, cache: Cache, run_front_end: FrontEnd[Result]
) -> Result:
    name, mode = spec.request.name, settings.current().cache
    wanted = spec.wants_cache or mode not in ("off", "content")

    def uncached(reason: Miss) -> Result:
        with activity.step("frontend", name) as step:
            step.miss = reason
            if mode != "off" or cache.bundles:
                host.survey()
            return run_front_end(False)

    if not (wanted and cache.store):
        cache = cache.only_bundles(cache.strict_for)
        if not cache.is_bundled(Key("frontend", name, {})):
            return uncached(Miss(Cause.CACHE_OFF if wanted or mode == "off" else Cause.NOT_WANTED))
    try:
        return _proven(host, spec, cache, run_front_end)
    except Unprovable as why:
        if cache.strict_for:
            raise unmatched(spec, why) from None
        reason = Miss(Cause.UNPROVABLE, _located(why, spec))
    return uncached(reason)


def prove(host: Host[Spec, Result], spec: Spec) -> Fingerprint:
    try:
        fingerprint = host.prove(spec)
    except RecursionError:
        raise Unprovable("a value is nested too deeply", "Flatten it") from None
    if fingerprint.registered_keys:
        vouched_entries.refuse_changing_keys(fingerprint.registered_keys)
        fingerprint.conditions = vouched_entries.conditions(fingerprint.conditions)
    return fingerprint


def unmatched(spec: KernelSpec, why: Unprovable) -> CacheError:
    return CacheError(
        f"{spec.request.name} cannot be matched with its bundle: {_located(why, spec)}. Or unset "
        "NUMBA_LTO_STRICT_BUNDLES to compile the kernel here."
    )


def _located(why: Unprovable, spec: KernelSpec) -> str:
    code = getattr(spec.dispatcher.py_func, "__code__", None)
    why.place = why.place or (bytecode.place(code) if code else "")
    return str(why)


def _proven(
    host: Host[Spec, Result], spec: Spec, cache: Cache, run_front_end: FrontEnd[Result]
) -> Result:
    fingerprint = prove(host, spec)
    if report := activity.current_report():
        report.files |= _files_of(fingerprint)
    fresh: list[Result] = []

    def build() -> Entry:
        fingerprint.before_compile()
        fresh.append(run_front_end(True))
        try:
            if prove(host, spec).summary != fingerprint.summary:
                what = "something that it reads changed while it was being compiled"
                raise Unprovable(what, VOUCH)
            entry = host.to_entry(spec, fresh[0], fingerprint)
            if fingerprint.registered_keys:
                vouched_entries.note(entry, host.complete(spec, fresh[0]))
            return entry
        except Unprovable as why:
            reason = Miss(Cause.UNPROVABLE, _located(why, spec))
            return Entry((), storable=False, unreported_miss=reason)

    key = key_for(spec, fingerprint, is_bundled=is_bundled(spec, cache))
    entry = cache.fetch(key, build, fingerprint.conditions, may_wait=host.may_wait())
    return fresh[0] if fresh else host.from_entry(spec, entry, fingerprint)


def _files_of(fingerprint: Fingerprint) -> set[str]:
    """Return the files of the program's functions and modules that the proof has read."""
    is_librarys = fingerprint.rules.library.has_module
    homes = [function.__globals__ for function in fingerprint.functions]
    homes += (vars(each) for each in fingerprint.reached.values() if isinstance(each, ModuleType))
    found = (home.get("__file__") for home in homes if not is_librarys(home.get("__name__")))
    return {path for path in found if isinstance(path, str)}


def key_for(
    spec: KernelSpec, fingerprint: Fingerprint, *, is_bundled: bool, is_portable: bool = False
) -> Key:
    modules = fingerprint.modules
    if is_bundled:  # the host then gives its symbols these names too
        modules = [*map(importable_name, modules)]
    parts = fingerprint.key_parts | {
        "target": str(spec.request.target.arch),
        "module names": repr(modules),
    }
    if is_portable:
        del parts[FOLLOWS_TOOLKIT]
        parts.pop(NVMATH_COMPILER, None)
    else:
        parts["libNVVM"] = libraries.find("nvvm").identity
    return Key("frontend", spec.request.name, parts)
