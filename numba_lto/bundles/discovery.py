"""Import the modules that ``numba-lto build`` names, with no GPU, and list what to build."""

import contextlib
import functools
import importlib
import json
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from ..cache import keys
from ..errors import SettingError
from ..host import hosts
from ..kernels.protocol import ArgTypes, Dispatcher
from ..kernels.source_tier import kernel_name
from ..proof import bytecode, values
from ..takeover import Takeover


class Job(NamedTuple):
    kernel: Dispatcher
    argtypes: ArgTypes
    which: str
    """Tells it from the other kernels of its name, in this build and in later ones."""

    @property
    def name(self) -> str:
        return kernel_name(self.kernel)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.argtypes))})"


class Discovery:
    def __init__(self, takeover: Takeover) -> None:
        self._takeover = takeover
        self._kernels: dict[Dispatcher, list[object]] = takeover.kernels
        self.skipped: list[str] = []
        self._imported: dict[str, None] = {}

    def named(self, target: str, signatures: Sequence[str]) -> Iterator[Job]:
        """`target` is MODULE or MODULE:KERNEL."""
        module_name, _, path = target.partition(":")
        module = self._import(module_name)
        if path:
            kernel: Any = module
            for name in path.split("."):
                kernel = getattr(kernel, name, None)
            if kernel is None:
                raise SettingError(f"{module_name} has no kernel named {path}.")
            kernels = [kernel]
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
            yield from (Job(kernel, argtypes, self._which(kernel)) for argtypes in found)

    def recorded(
        self, module_name: str, qualified_name: str, described: list[object]
    ) -> Iterator[Job]:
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
        yield from (Job(kernel, argtypes, self._which(kernel)) for kernel in kernels)

    def _which(self, kernel: Dispatcher) -> str:
        """The variable that holds it, or else what it has captured."""
        function = kernel.py_func
        for module in (sys.modules.get(name) for name in (function.__module__, *self._imported)):
            if names := [
                n for n, value in getattr(module, "__dict__", {}).items() if value is kernel
            ]:
                return f"{getattr(module, '__name__', '')}.{min(names)}"
        alike = [other for other in self._kernels if _captures(other) == _captures(kernel)]
        return f"{_captures(kernel)[:16]} {alike.index(kernel) if kernel in alike else 0}"

    def _import(self, name: str) -> ModuleType:
        """As if there were a GPU, unless the module then goes on to use it."""
        self._imported[name] = None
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


@functools.cache
def _captures(kernel: Dispatcher) -> str:
    function = kernel.py_func
    cells = tuple(map(bytecode.contents, function.__closure__ or ()))
    options = sorted((k, str(v)) for k, v in kernel.targetoptions.items() if k != "link")
    with contextlib.suppress(values.Unprovable):
        named = values.encode(cells, lambda value: getattr(value, "__qualname__", None) or "?")
        return keys.digest(kernel_name(kernel), named, repr(options))
    return keys.digest(kernel_name(kernel))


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
