"""Import the modules that ``numba-lto build`` names, with no GPU, and list what to build."""

import importlib
import json
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import SettingError
from ..host import hosts
from ..kernels.protocol import ArgTypes, Dispatcher
from ..kernels.source_tier import kernel_name
from ..takeover import Takeover

Specialization = tuple[Dispatcher, ArgTypes]


class Discovery:
    def __init__(self, takeover: Takeover) -> None:
        self._takeover = takeover
        self._kernels: dict[Dispatcher, list[object]] = takeover.kernels
        self.skipped: list[str] = []

    def named(self, target: str, signatures: Sequence[str]) -> Iterator[Specialization]:
        """Yield what there is to build of MODULE or MODULE:KERNEL."""
        module_name, _, path = target.partition(":")
        module = self._import(module_name)
        self._note_ufuncs(module)
        if path:
            kernel: Any = module
            for name in path.split("."):
                kernel = getattr(kernel, name, None)
            if kernel is None:
                raise SettingError(f"{module_name} has no kernel named {path}.")
            kernels = [each for _, each in _loops(kernel).values()] or [kernel]
        else:
            exported = set(map(id, vars(module).values()))
            kernels = [
                kernel
                for kernel in self._kernels
                if id(kernel) in exported or kernel.py_func.__module__ == module_name
            ]
        for kernel in kernels:
            host, declared = hosts.of(kernel), self._kernels.get(kernel, [])
            found = [host.argument_types(kernel, signature) for signature in declared]
            if path or not declared:
                given = [host.argument_types(kernel, signature) for signature in signatures]
                count = kernel.py_func.__code__.co_argcount
                found += [types for types in given if len(types) == count]
            if not found and path:
                raise SettingError(
                    f"{target} has no signature that fits. Give one with --signature."
                )
            if not found:
                self.skipped.append(kernel_name(kernel))
            yield from ((kernel, argtypes) for argtypes in found)

    def _note_ufuncs(self, module: ModuleType) -> None:
        """Give the kernels of ``@vectorize`` the signatures that contiguous arrays lead to."""
        for value in list(vars(module).values()):
            for inputs, (result, kernel) in _loops(value).items():
                self._kernels[kernel] = [tuple(np.empty(1, dtype) for dtype in (*inputs, result))]

    def recorded(
        self, module_name: str, qualified_name: str, described: list[object]
    ) -> Iterator[Specialization]:
        for needed in module_name, *re.findall(r'"([\w.]+):[\w.]+"', json.dumps(described)):
            self._import(needed)  # the others have the classes of its arguments
        name = f"{module_name}.{qualified_name}"
        kernels = [kernel for kernel in self._kernels if kernel_name(kernel) == name]
        if not kernels:
            raise SettingError(
                f"The recording names {name}, but importing {module_name} makes no such kernel. "
                "Create it when the module is imported, or record the program again."
            )
        try:
            argtypes = hosts.of(kernels[0]).types_from_json(described)
        except Exception as error:
            raise SettingError(
                f"The recorded signature of {name} cannot be read ({type(error).__name__}: "
                f"{error}). Record the program again."
            ) from None
        yield from ((kernel, argtypes) for kernel in kernels)

    def _import(self, name: str) -> ModuleType:
        """Import a module as if there were a GPU, unless it then goes on to use it."""
        self._takeover.modules.append(name)
        modules, kernels = set(sys.modules), set(self._kernels)
        askers = self._takeover.gpu_askers = []
        try:
            return _import(name)
        except SettingError:
            if not askers:
                raise
        finally:
            self._takeover.gpu_askers = None
        misled = {asker.partition(".")[0] for asker in (name, *askers)}
        for new in set(sys.modules) - modules:
            path = getattr(sys.modules[new], "__file__", None) or sys.prefix
            is_installed = path.startswith((sys.prefix, sys.base_prefix)) or "-packages" in path
            if new.partition(".")[0] in misled or not (is_installed or "numba_lto" in new):
                del sys.modules[new]
        for kernel in self._kernels.keys() - kernels:
            if kernel.py_func.__module__ not in sys.modules:
                del self._kernels[kernel]
        return _import(name)


def _loops(value: Any) -> dict[Any, Any]:
    """Return a ufunc's result type and kernel by the types of its inputs."""
    return dict(value.functions) if type(value).__name__ == "CUDAUFuncDispatcher" else {}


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
