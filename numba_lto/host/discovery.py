"""Import the modules that ``numba-lto build`` names, with no GPU, and list what to build."""

import functools
import importlib
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numba.cuda.cudadrv.error import CudaSupportError

from ..errors import SettingError
from . import decorators, offline, switch, type_text
from .source_tier import kernel_name


class Job(NamedTuple):
    kernel: Any
    argtypes: tuple[Any, ...]

    @property
    def name(self) -> str:
        return kernel_name(self.kernel)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.argtypes))})"


class Discovery:
    def __init__(self) -> None:
        switch.enable()
        self._kernels: dict[Any, list[Any]] = {}
        decorators.deferred_signatures = self._kernels
        self.skipped: list[str] = []

    def named(self, target: str, signatures: Sequence[str]) -> Iterator[Job]:
        """`target` is MODULE or MODULE:KERNEL."""
        module_name, _, path = target.partition(":")
        module = _import(module_name)
        if path:
            kernel = functools.reduce(
                lambda o, name: getattr(o, name, None), path.split("."), module
            )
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
            declared = self._kernels.get(kernel, [])
            found = [offline.argument_types(kernel, signature) for signature in declared]
            if path or not declared:
                given = [offline.argument_types(kernel, signature) for signature in signatures]
                count = kernel.py_func.__code__.co_argcount
                found += [types for types in given if len(types) == count]
            if not found and path:
                raise SettingError(
                    f"{target} has no signature that fits. Give one with --signature."
                )
            if not found:
                self.skipped.append(kernel_name(kernel))
            yield from (Job(kernel, argtypes) for argtypes in found)

    def recorded(
        self, module_name: str, qualified_name: str, described: list[Any]
    ) -> Iterator[Job]:
        _import(module_name)
        name = f"{module_name}.{qualified_name}"
        kernels = [kernel for kernel in self._kernels if kernel_name(kernel) == name]
        if not kernels:
            raise SettingError(
                f"The recording names {name}, but importing {module_name} makes no such kernel. "
                "Create it when the module is imported, or record the program again."
            )
        yield from (Job(k, tuple(map(type_text.from_json, described))) for k in kernels)


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        message = f"The module {name} could not be imported: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError) and name.startswith(error.name or ""):
            raise SettingError(f"{message}. Name it as for `python -m`, from its folder.") from None
        if isinstance(error, CudaSupportError):
            message += (
                '\nIt uses the GPU as it is imported. Put that under `if __name__ == "__main__":`.'
            )
        raise SettingError(message, traceback.format_exc()) from None
