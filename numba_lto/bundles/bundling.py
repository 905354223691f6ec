"""``numba-lto build``: build kernels into a bundle, and drop what they replace there."""

import contextlib
import dataclasses
import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from .. import settings, takeover
from ..binaries.model import Arch
from ..builders import guessing
from ..cache import layers
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import CacheError, SettingError
from ..host import hosts, switch
from ..kernels import portable, routes
from ..kernels.protocol import Wanted
from ..process import activity
from ..process.concurrency import side_by_side
from ..process.workers import limits, pool
from ..proof.values import Unprovable
from ..toolkit.architectures import requested
from . import contents, recording
from .discovery import Discovery, Job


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
    """`files` are recordings."""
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


class BundleBuild:
    """It takes over the process: its settings, its modules and its arguments."""

    def __init__(self, folder: str, *, is_portable: bool) -> None:
        self.built: list[Row] = []
        self.notes: set[str] = set()
        self.failures: set[str] = set()
        self._bundle, self._is_portable = Folder(folder), is_portable

    def run(self, plan: Plan, cores: int | None) -> None:
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="numba_lto_"))
            tempfile.tempdir = scratch  # what a killed builder leaves goes too
            cache = os.path.join(scratch, "cache") if self._is_portable else self._bundle.root
            finder = Discovery(_take_over(plan, cache, cores or limits.default_worker_count()))
            stack.callback(self._bundle.seal)
            before = self._bundle.names()
            stack.callback(lambda: contents.replace(self._bundle, self.built, before))
            stack.callback(guessing.GUESSES.stop)
            activity.listeners.append(self._note_if_unproven)
            archs = list(dict.fromkeys(map(requested, plan.architectures)))
            jobs = self._discover(plan, finder)
            work = {_wanted(job, arch): job for arch in archs for job in jobs}
            tasks = [functools.partial(self._build, *pair) for pair in work.items()]
            with guessing.certain_of([*work]):
                side_by_side(tasks, pool.size)

    def _discover(self, plan: Plan, finder: Discovery) -> list[Job]:
        jobs = [job for target in plan.targets for job in finder.named(target, plan.signatures)]
        for kernel in plan.recorded:
            try:
                jobs += finder.recorded(kernel["module"], kernel["kernel"], kernel["signature"])
            except SettingError as error:
                self.failures.add(str(error))
        skipped = set(finder.skipped) - {job.name for job in jobs}
        self.notes |= {f"{name} is skipped: no signature fits it." for name in skipped}
        if not jobs:
            raise SettingError("There is nothing to build. Give signatures with --signature.")
        return jobs

    def _note_if_unproven(self, report: activity.KernelReport) -> None:
        for step in report.steps:
            if step.miss and step.miss.cause is activity.Cause.UNPROVABLE:
                tool = f"NVRTC for {step.subject}" if step.stage == "nvrtc" else "Numba's front end"
                self.notes.add(f"{report.name} still needs {tool}: {step.miss}")

    def _build(self, wanted: Wanted, job: Job) -> None:
        host, store = wanted.host, layers.user_store()
        try:
            with layers.noting_entries() as entries:
                done = routes.provide(*wanted, is_launch=False)
            if self._is_portable:
                with layers.noting_entries() as entries:
                    caches = layers.current(), layers.Cache(self._bundle)
                    portable.store(host, done.spec, done.request, done.built, *caches)
            if error := store.write_error or self._bundle.write_error:
                raise CacheError(f"{self._bundle.root} cannot be written: {error}")
        except Unprovable as why:
            self.failures.add(f"{job} cannot be made portable: {why}")
        except Exception as error:
            self.failures.add(f"{job} for {wanted.arch} failed: {error}")
        else:
            folder = hosts.folder_of(job.kernel)
            versions = contents.versions(folder, is_portable=self._is_portable)
            names = job.name, job.which, ", ".join(map(str, job.argtypes)), str(wanted.arch), folder
            kept = sorted(name for name, _ in self._bundle.read([*entries]))
            self.built.append(Row(*names, versions, self._is_portable, bool(done.proof), kept))


def _wanted(job: Job, arch: Arch) -> Wanted:
    return Wanted(hosts.of(job.kernel), job.kernel, job.argtypes, arch)


def _take_over(plan: Plan, cache: str, cores: int) -> takeover.Takeover:
    """Make this process one that builds into `cache`, and takes nothing from any other store."""
    own = dataclasses.replace(settings.current(), bundles=(), strict_bundles=False, remote=None)
    settings.fix(
        dataclasses.replace(own, cache="on", cache_dir=cache, cache_size=sys.maxsize, workers=cores)
    )
    sys.path[:1], sys.argv[1:] = plan.folders, []
    warnings.filterwarnings("ignore", "numba_lto cannot write")
    switch.enable()
    takeover.current = takeover.Takeover()
    return takeover.current
