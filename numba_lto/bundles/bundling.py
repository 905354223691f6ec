"""``numba-lto build``: import some modules with no GPU, and build their kernels into a draft."""

import dataclasses
import functools
import importlib
import json
import operator
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .. import settings, takeover
from ..builders import guessing, server
from ..errors import SettingError
from ..host import hosts, switch
from ..kernels import routes, saving
from ..kernels.protocol import ArgTypes, Dispatcher, Wanted
from ..kernels.source_tier import kernel_name
from ..process.concurrency import side_by_side
from ..process.workers import limits, pool
from ..toolkit.architectures import requested
from . import recording

_STATE = takeover.Takeover()
Found = tuple[Dispatcher, list[ArgTypes]]


class Plan:
    def __init__(self, named: list[str], signatures: list[str], files: list[str], archs: list[str]):
        """Check what the command asks for, and read its recordings."""
        self._settings, self._signatures = settings.current(), signatures
        files = [*files, *(name for name in named if name.lower().endswith(".json"))]
        self.targets = [name for name in named if name not in files]
        recordings = [*map(recording.load, files)]
        if not self.targets and not recordings:
            raise SettingError("Name a MODULE[:KERNEL] to build, or a --recording.")
        self._uses = [kernel for _, kernels in recordings for kernel in kernels]
        self._archs = archs or sorted({kernel["arch"] for kernel in self._uses})
        if not self._archs:
            raise SettingError("Name the GPUs to build for, such as with --arch sm_90.")
        self._folders = [os.getcwd(), *(folder for folder, _ in recordings)]

    def build(self, draft: takeover.Draft, cores: int | None) -> None:
        """Take over this process's settings, modules and arguments, and build the kernels."""
        tempfile.tempdir = draft.folder  # what a killed builder leaves goes too
        # The draft has what the bundle had, and nothing is taken from any other store.
        cache = os.path.join(draft.folder, "cache") if draft.is_portable else draft.folder
        own = dataclasses.replace(self._settings, cache="on", cache_dir=cache, remote=None)
        workers = cores or limits.default_worker_count()
        settings.fix(dataclasses.replace(own, cache_size=sys.maxsize, workers=workers))
        sys.path[:1], sys.argv[1:] = self._folders, []
        takeover.draft = draft
        switch.enable()
        takeover.current = _STATE
        work = self._wanted(draft)
        try:
            with guessing.certain_of(work):
                side_by_side([functools.partial(_build, each, draft) for each in work], pool.size)
        finally:
            server.SERVER.end()

    def _wanted(self, draft: takeover.Draft) -> list[Wanted]:
        archs = [*map(requested, self._archs)]
        found = [each for name in self.targets for each in _named(name, self._signatures)]
        for recorded in self._uses:
            try:
                found += _recorded(recorded)
            except SettingError as error:
                draft.tell("failure", str(error))
        fitting = [(kernel, types) for kernel, signatures in found for types in signatures]
        for name in {kernel_name(k) for k, _ in found} - {kernel_name(k) for k, _ in fitting}:
            draft.tell("note", f"{name} is skipped: no signature fits it.")
        if not fitting:
            raise SettingError("There is nothing to build. Give signatures with --signature.")
        return [*{Wanted(hosts.of(k), k, types, a): None for a in archs for k, types in fitting}]


def _build(wanted: Wanted, draft: takeover.Draft) -> None:
    name, types = kernel_name(wanted.kernel), ", ".join(map(str, wanted.argtypes))
    with saving.telling_failure(draft, f"{name}({types}) for {wanted.arch}"):
        routes.provide(*wanted, is_launch=False)


def _named(target: str, signatures: Sequence[str]) -> Iterator[Found]:
    """Yield each kernel of MODULE or MODULE:KERNEL, with the signatures that fit it."""
    module_name, _, path = target.partition(":")
    module = _import_as_if_on_a_gpu(module_name)
    for value in list(vars(module).values()):  # these are the signatures for contiguous arrays
        for inputs, (result, kernel) in _loops(value).items():
            _STATE.kernels[kernel] = [tuple(np.empty(1, dtype) for dtype in (*inputs, result))]
    if path:
        try:
            value = operator.attrgetter(path)(module)
        except AttributeError:
            raise SettingError(f"{module_name} has no kernel named {path}.") from None
        kernels = [each for _, each in _loops(value).values()] or [value]
    else:
        own = set(map(id, vars(module).values()))
        kernels = [k for k in _STATE.kernels if id(k) in own or k.py_func.__module__ == module_name]
    for kernel in kernels:
        host, declared = hosts.of(kernel), _STATE.kernels.get(kernel, [])
        found = [host.argument_types(kernel, signature) for signature in declared]
        if path or not declared:
            given = [host.argument_types(kernel, signature) for signature in signatures]
            found += [types for types in given if len(types) == kernel.py_func.__code__.co_argcount]
        if path and not found:
            raise SettingError(f"{target} has no signature that fits. Give one with --signature.")
        yield kernel, found


def _recorded(use: recording.Kernel) -> list[Found]:
    module = use["module"]
    for needed in module, *re.findall(r'"([\w.]+):[\w.]+"', json.dumps(use["signature"])):
        _import_as_if_on_a_gpu(needed)  # the others have the classes of its arguments
    name = f"{module}.{use['kernel']}"
    kernels = [kernel for kernel in _STATE.kernels if kernel_name(kernel) == name]
    if not kernels:
        raise SettingError(
            f"The recording names {name}, but importing {module} makes no such kernel. "
            "Create it when the module is imported, or record the program again."
        )
    try:
        argtypes = hosts.of(kernels[0]).types_from_json(use["signature"])
    except Exception as error:
        raise SettingError(
            f"The recorded signature of {name} cannot be read ({type(error).__name__}: {error}). "
            "Record the program again."
        ) from None
    return [(kernel, [argtypes]) for kernel in kernels]


def _loops(value: Any) -> dict[Any, Any]:
    """Return a ufunc's result type and kernel by the types of its inputs."""
    return dict(value.functions) if type(value).__name__ == "CUDAUFuncDispatcher" else {}


def _import_as_if_on_a_gpu(name: str) -> ModuleType:
    """Import a module as if there were a GPU, unless it then goes on to use it."""
    _STATE.modules.append(name)
    modules, kernels = set(sys.modules), set(_STATE.kernels)
    askers = _STATE.gpu_askers = []
    try:
        return _import(name)
    except SettingError:
        if not askers:
            raise
    finally:
        _STATE.gpu_askers = None
    misled = {asker.partition(".")[0] for asker in (name, *askers)}
    for new in set(sys.modules) - modules:
        path = getattr(sys.modules[new], "__file__", None) or sys.prefix
        is_installed = path.startswith((sys.prefix, sys.base_prefix)) or "-packages" in path
        if new.partition(".")[0] in misled or not (is_installed or "numba_lto" in new):
            del sys.modules[new]
    for kernel in _STATE.kernels.keys() - kernels:
        if kernel.py_func.__module__ not in sys.modules:
            del _STATE.kernels[kernel]
    return _import(name)


def _import(name: str) -> ModuleType:
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        message = f"The module {name} could not be imported: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and name.startswith(error.name or ""):
            raise SettingError(f"{message}. Name it as for `python -m`, from its folder.") from None
        if type(error).__name__ == "CudaSupportError":  # each host has such a class
            message += (
                '\nIt uses the GPU as it is imported. Put that under `if __name__ == "__main__":`.'
            )
        raise SettingError(message, traceback.format_exc()) from None
    if hosts.activations() and not hosts.usable():
        raise SettingError(f"Nothing can be built: {hosts.activations()[0].obstacle()}")
    return module
