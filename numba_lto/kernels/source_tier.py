"""The source tier: the cache from a kernel's fingerprint to what the front end made of it.

An entry names the links only by their place among the kernel's declarations. The files are read
anew and go through the content tier, so nothing here depends on them.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Generic

from .. import settings, takeover
from ..cache.bundles import CUDA
from ..cache.entry import Entry
from ..cache.keys import Key
from ..cache.layers import Cache, Claim
from ..errors import CacheError
from ..pipeline.nvvm_stage import libdevice_identity
from ..process import activity
from ..process.activity import Cause, Miss
from ..proof import bytecode
from ..proof.fingerprint import Fingerprint
from ..proof.numba_rules import FOLLOWS_RELEASES
from ..proof.purity import VOUCH
from ..proof.values import Unprovable
from ..proof.vouching import NVMATH_COMPILER
from ..toolkit import libraries
from . import vouched_entries
from .protocol import Dispatcher, Host, KernelSpec, Result, Spec


def importable_name(module: str) -> str:
    """Return the name under which a module is imported. Bundles know a script by that name."""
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
    """Say whether a bundle has the kernel, or is being made. Builders see the variable too."""
    key = Key("link", spec.request.name, {})
    return takeover.DRAFT_VARIABLE in os.environ or cache.is_bundled(key)


def _key_for(spec: KernelSpec, fingerprint: Fingerprint, cache: Cache, *, has_tools: bool) -> Key:
    """Return the key of a kernel's entry. This lists all of its parts."""
    modules = fingerprint.modules
    if is_bundled(spec, cache):  # the host then gives its symbols these names too
        modules = [*map(importable_name, modules)]
    parts = {
        **fingerprint.key_parts,
        "what came after the first kernel": fingerprint.latecomers,
        "LTO and launch": fingerprint.launch_options,
        "target": str(spec.request.target.arch),
        "module names": repr(modules),
        "libNVVM": libraries.find("nvvm").identity if has_tools else "",
    }
    # numba-cuda-mlir's entries have been through NVVM.
    if has_tools and (libdevice := spec.request.environment.libdevice):
        parts["libdevice"] = libdevice_identity(libdevice)
    return Key("frontend", spec.request.name, parts)


def as_portable(key: Key, host: Host[Spec, Result], release: str) -> Key:
    """Return the key that a portable bundle from this major release of CUDA has in its place."""
    left_out = {"libNVVM", "libdevice", FOLLOWS_RELEASES, NVMATH_COMPILER, *host.versions()}
    parts = {name: part for name, part in key.parts.items() if name not in left_out}
    return Key(key.stage, key.subject, {**parts, **host.versions(is_portable=True), CUDA: release})


def prove(host: Host[Spec, Result], spec: Spec) -> Fingerprint:
    try:
        fingerprint = host.prove(spec)
    except RecursionError:
        raise Unprovable("a value is nested too deeply", "Flatten it") from None
    if fingerprint.registered_keys:
        vouched_entries.refuse_changing_keys(fingerprint.registered_keys)
        fingerprint.conditions = vouched_entries.conditions(fingerprint.conditions)
    return fingerprint


class Lookup(Generic[Spec, Result]):
    """One kernel's visit to the source tier. A kernel that cannot be proven is always a miss."""

    key: Key

    def __init__(self, host: Host[Spec, Result], spec: Spec, cache: Cache, portable: str) -> None:
        self._host, self._spec, self._portable = host, spec, portable
        self._mode = settings.current().cache
        self._cache = cache.only_bundles(cache.strict_for) if self._mode == "content" else cache
        self._claim: Claim | None = None
        self._reason = Miss(Cause.NOT_WANTED if self._mode == "content" else Cause.CACHE_OFF)
        self.fingerprint: Fingerprint | None = None

    @property
    def proof(self) -> str | None:
        return self.fingerprint.summary[0] if self.fingerprint else None

    def prove_and_find(self) -> Result | None:
        spec, cache = self._spec, self._cache
        if not (cache.store or cache.is_bundled(Key("frontend", spec.request.name, {}))):
            return None
        with self._falling_back():
            proof = self.fingerprint = prove(self._host, spec)
            self.key = _key_for(spec, proof, cache, has_tools=not self._portable)
            if self._portable:
                self.key = as_portable(self.key, self._host, self._portable)
            if self._portable and spec.is_kernel and not proof.registered_keys:
                proof.conditions = None  # they need NVRTC, so the cubin's entry checks the files
            if entry := cache.look_up(self.key, proof.conditions):
                return self._host.from_entry(spec, entry, proof)
        return None

    @contextlib.contextmanager
    def claim(self) -> Iterator[Result | None]:
        """Yield what another thread or process has built meanwhile.

        If that is None, the block must run the front end and call `store`.
        """
        if proof := self.fingerprint:
            may_wait = self._host.may_wait()
            with self._cache.claim(self.key, proof.conditions, may_wait=may_wait) as self._claim:
                if (entry := self._claim.entry) is None:
                    self._host.before_compile(is_proven=True)
                    yield None
                    return
            found = None
            with self._falling_back():
                found = self._host.from_entry(self._spec, entry, proof)
            if found:
                yield found
                return
        with activity.step("frontend", self._spec.request.name) as step:
            step.miss = self._reason
            self._host.before_compile(is_proven=False)
            yield None

    def store(self, lowered: Result) -> None:
        host, spec, proof = self._host, self._spec, self.fingerprint
        if not (proof and self._claim):
            return
        with self._falling_back():
            if prove(host, spec).summary != proof.summary:
                what = "something that it reads changed while it was being compiled"
                raise Unprovable(what, VOUCH)
            self._claim.entry = host.to_entry(spec, lowered, proof)
            if proof.registered_keys:
                vouched_entries.note(self._claim.entry, host.complete(spec, lowered))
        if self.fingerprint is None:
            self._claim.entry = Entry((), storable=False, unreported_miss=self._reason)

    @contextlib.contextmanager
    def _falling_back(self) -> Iterator[None]:
        """Take the kernel out of the source tier if the block raises `Unprovable`."""
        try:
            yield
        except Unprovable as why:
            code = getattr(self._spec.dispatcher.py_func, "__code__", None)
            why.place = why.place or (bytecode.place(code) if code else "")
            rows = self._cache.rows.get(self._spec.request.name, ())
            if self._cache.strict_for and all(row.is_proven for row in rows):
                raise CacheError(
                    f"{self._spec.request.name} cannot be matched with its bundle: {why}. Or unset "
                    "NUMBA_LTO_STRICT_BUNDLES to compile the kernel here."
                ) from None
            self.fingerprint, self._reason = None, Miss(Cause.UNPROVABLE, str(why))
