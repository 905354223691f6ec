"""``numba-lto build``: find the kernels of some modules, and build them into the draft."""

import dataclasses
import functools
import os
import sys
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from .. import settings, takeover
from ..builders import guessing, server
from ..errors import SettingError
from ..host import hosts, switch
from ..kernels import routes, saving
from ..kernels.protocol import Wanted
from ..kernels.source_tier import kernel_name
from ..process.concurrency import side_by_side
from ..process.workers import limits, pool
from ..toolkit.architectures import requested
from . import recording
from .discovery import Discovery, Specialization
from .drafting import Drafting


class Plan(NamedTuple):
    targets: Sequence[str]
    """Each is MODULE or MODULE:KERNEL."""
    signatures: Sequence[str]
    recorded: Sequence[recording.Kernel]
    architectures: Sequence[str]
    folders: Sequence[str]
    """Where the modules are."""


def plan(
    targets: Sequence[str], signatures: Sequence[str], files: Sequence[str], archs: Sequence[str]
) -> Plan:
    """Check what the command asks for, and read the recordings in `files`."""
    settings.current()
    recordings = [recording.load(path) for path in files]
    if not targets and not recordings:
        raise SettingError("Name a MODULE[:KERNEL] to build, or a --recording.")
    recorded = [kernel for _, kernels in recordings for kernel in kernels]
    architectures = archs or sorted({kernel["arch"] for kernel in recorded})
    if not architectures:
        raise SettingError("Name the GPUs to build for, such as with --arch sm_90.")
    folders = [os.getcwd(), *(folder for folder, _ in recordings)]
    return Plan(targets, signatures, recorded, architectures, folders)


def build(plan: Plan, drafting: Drafting, cores: int | None) -> None:
    """Take over this process, with its settings, modules and arguments, and build the kernels."""
    draft = drafting.draft
    tempfile.tempdir = drafting.scratch  # what a killed builder leaves goes too
    # The draft has what the bundle had, and nothing is taken from any other store.
    cache = os.path.join(drafting.scratch, "cache") if draft.is_portable else draft.folder
    own = dataclasses.replace(settings.current(), cache="on", cache_dir=cache, remote=None)
    workers = cores or limits.default_worker_count()
    settings.fix(dataclasses.replace(own, cache_size=sys.maxsize, workers=workers))
    sys.path[:1], sys.argv[1:] = plan.folders, []
    switch.enable()
    takeover.current = takeover.Takeover()
    archs = list(map(requested, plan.architectures))
    found = _discover(plan, Discovery(takeover.current), draft)
    work = [*{Wanted(hosts.of(each[0]), *each, arch): None for arch in archs for each in found}]
    try:
        with guessing.certain_of(work):
            side_by_side([functools.partial(_build, each, draft) for each in work], pool.size)
    finally:
        server.SERVER.end()


def _discover(plan: Plan, finder: Discovery, draft: takeover.Draft) -> list[Specialization]:
    found = [each for target in plan.targets for each in finder.named(target, plan.signatures)]
    for kernel in plan.recorded:
        try:
            found += finder.recorded(kernel["module"], kernel["kernel"], kernel["signature"])
        except SettingError as error:
            draft.tell("failure", str(error))
    for name in set(finder.skipped) - {kernel_name(kernel) for kernel, _ in found}:
        draft.tell("note", f"{name} is skipped: no signature fits it.")
    if not found:
        raise SettingError("There is nothing to build. Give signatures with --signature.")
    return found


def _build(wanted: Wanted, draft: takeover.Draft) -> None:
    name, types = kernel_name(wanted.kernel), ", ".join(map(str, wanted.argtypes))
    with saving.telling_failure(draft, f"{name}({types}) for {wanted.arch}"):
        routes.provide(*wanted, is_launch=False)
