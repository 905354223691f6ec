"""Save each kernel that a process uses into the draft of a bundle, whether it hit or missed."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence

from .. import takeover
from .._version import __version__
from ..binaries.model import Arch
from ..cache import identity, keys, layers
from ..cache.bundles import CUDA, Row
from ..host import hosts
from ..process.activity import Cause
from ..takeover import Draft
from ..toolkit import libraries
from . import portable, source_tier
from .building import BuiltKernel, Route, build_kernel
from .protocol import Host, Result, Spec

_CAPTURED = re.compile("closure variable|^the (options|defaults) of")


def versions(host: str, *, is_portable: bool) -> dict[str, str]:
    """Return all that must be the same where a kernel is used. `host` is a folder in ``host/``."""
    own = {"numba_lto": f"{__version__} ({identity.own()[:32]})"}
    found = {**own, **hosts.load(host).versions(is_portable=is_portable)}
    if not is_portable:
        linker = libraries.backend()
        found["NVRTC"] = f"{libraries.nvrtc_version()} ({libraries.find('nvrtc').identity})"
        found["libNVVM"] = f"({libraries.find('nvvm').identity})"
        found["linker"] = f"{linker.version} ({linker.identity})"
    return found


def build_and_save(
    draft: Draft, host: Host[Spec, Result], spec: Spec, route: Route[Spec, Result]
) -> BuiltKernel[Spec, Result]:
    """Build the kernel for the program and for the draft's other GPUs, and save each build."""
    with layers.noting_entries() as used:
        done = build_kernel(host, spec, route)
        if not route.earlier:  # that has run no front end, so it is built afresh below
            with telling_failure(draft, spec):
                _save(draft, host, done, used)
    own = spec.request.target.arch
    asked = [arch.specific for arch in filter(None, map(Arch.parse, draft.architectures))]
    others = [arch for arch in asked if arch != own.specific]
    for arch in [own, *others] if route.earlier else others:
        # ``cuda.compile`` names a GPU without its suffix.
        target = arch if spec.is_kernel else Arch(arch.number)
        with telling_failure(draft, f"{spec.request.name} for {target}"):
            described = host.describe(spec.dispatcher, spec.argtypes, target)
            with layers.noting_entries() as used:
                other = build_kernel(host, described, Route(described, route.cache))
                _save(draft, host, other, used)
            done.for_other_gpus.append(other.request)
    return done


@contextlib.contextmanager
def telling_failure(draft: Draft, subject: object) -> Iterator[None]:
    """Have the command report an error of the block, and let the program go on."""
    try:
        yield
    except Exception as error:
        draft.tell("failure", f"{subject} failed: {error}")


def _save(
    draft: Draft, host: Host[Spec, Result], done: BuiltKernel[Spec, Result], used: list[layers.Used]
) -> None:
    spec, folder = done.spec, hosts.folder_of(done.spec.dispatcher)
    for step in done.report.steps:
        if step.miss and step.miss.cause is Cause.UNPROVABLE:
            tool = f"NVRTC for {step.subject}" if step.stage == "nvrtc" else "Numba's front end"
            draft.tell("note", f"{spec} still needs {tool}: {step.miss}")
    proven = [u for u in used if (u.key.stage, u.key.subject) == ("frontend", spec.request.name)]
    if proven and proven[-1].conditions:
        proven[-1].conditions.mismatch(proven[-1].entry)  # a hit reads the entries that this does
    needs = versions(folder, is_portable=draft.is_portable)
    if draft.is_portable:
        needs[CUDA] = portable.own_release()
        used = portable.entries(host, done.request, done.built, used)
    entries = sorted(set(map(layers.save_to_draft, used)))
    signature, arch = ", ".join(map(str, spec.argtypes)), str(spec.request.target.arch)
    names = spec.request.name, _variable(done) or _captures(done, proven), signature, arch, folder
    draft.tell("row", Row(*names, needs, draft.is_portable, bool(proven), entries))


def _variable(done: BuiltKernel[Spec, Result]) -> str | None:
    """Return the variable that holds the kernel, if that tells it from others of its name."""
    kernel = done.spec.dispatcher
    function, named = kernel.py_func, takeover.current.modules if takeover.current else []
    if "<locals>" in function.__qualname__ and not takeover.current:
        return None  # the next run may put another of the factory's kernels there
    for module in function.__module__, *named:
        members = list(getattr(sys.modules.get(module), "__dict__", {}).items())
        if names := [name for name, value in members if value is kernel]:
            return f"{source_tier.importable_name(module)}.{min(names)}"
    return None


def _captures(done: BuiltKernel[Spec, Result], proven: Sequence[layers.Used]) -> str:
    """Return a digest of what the kernel was made with, which an edit to its code leaves alone."""
    if not proven:
        return portable.code_digest(done.request)[:16]
    parts = proven[-1].key.parts
    captured = [parts[name] for name in parts if _CAPTURED.search(name)]
    captured += (name for name in parts if name.startswith("function "))
    for item in done.request.inputs:
        captured += item.name if item.path else item.digest, *item.options.flags
    return keys.digest(*captured)[:16]
