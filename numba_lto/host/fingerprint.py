"""Describe everything that Numba's front end would see of a function, without running it."""

import dis
import functools
import os
import sys
import types as python_types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import llvmlite
import numba
import numba_cuda
import numpy
from numba.core.dispatcher import Dispatcher as CPUDispatcher
from numba.cuda.compiler import CUDACompiler, ExternFunction
from numba.cuda.core import config
from numba.cuda.dispatcher import CUDADispatcher

from ..cache import keys
from . import values
from .decorators import Extern, options_as_asked
from .values import Unprovable

# These take effect after the front end, where the content tier covers them.
_LATER_OPTIONS = {"link", "link_options", "extensions", "shared_memory_carveout"}
_SETTINGS = (
    *(
        "ALWAYS_WARN_UNINIT_VAR",
        "BOUNDSCHECK",
        "CUDA_DEBUG_POLY",
        "CUDA_DEBUG_POLY_USE_TYPED_CONST",
    ),
    *("CUDA_DEBUGINFO_DEFAULT", "CUDA_ENABLE_NRT", "DEBUG_JIT", "DEBUG_NRT", "DEBUGINFO_DEFAULT"),
    *(
        "DIFF_IR",
        "DISABLE_JIT",
        "EXTEND_VARIABLE_LIFETIMES",
        "FORCE_CUDA_CC",
        "JIT_COVERAGE",
        "OPT",
    ),
)
_VERSIONS = " ".join(
    [
        "Python {}.{}".format(*sys.version_info),
        *(f"{m.__name__} {m.__version__}" for m in (numpy, numba, llvmlite, numba_cuda)),
    ]
)
_MISSING = object()


class _Reference(NamedTuple):
    is_global: bool
    name: str
    attributes: tuple[str, ...]


class Fingerprint:
    """Raises `Unprovable`."""

    def __init__(self, dispatcher: Any, argtypes: tuple[Any, ...] = ()) -> None:
        self.dispatchers: list[Any] = [dispatcher]
        self.externs: list[Extern] = []
        self.reached: list[Any] = []
        """The functions and classes."""
        self.modules: list[str] = []
        self._positions: list[str] = []
        self._has_line_tables = False
        self.parts = {"argument types": self._encode(argtypes)}
        for index, function in enumerate(self.dispatchers):  # the list grows meanwhile
            self._add_function(index, function)
        self.parts["source positions"] = repr(self._has_line_tables and self._positions)
        self.parts["Numba's settings"] = repr(
            [getattr(config, name, None) or None for name in _SETTINGS]
        )
        self.parts["package versions"] = _VERSIONS

    @property
    def summary(self) -> tuple[str, list[Extern]]:
        """Equal summaries mean equal code and equal links."""
        return keys.digest(*self.parts.values(), *self.modules), self.externs

    def _encode(self, value: Any) -> str:
        return values.encode(value, self._encode_object)

    def _encode_object(self, value: Any) -> str:
        self.reached.append(value)
        if name := values.library_name(value):
            return name
        if values.is_data_class(value):
            return str(value.__qualname__)
        if isinstance(value, CUDADispatcher | CPUDispatcher):
            return f"function {_index(self.dispatchers, value)}"
        if type(value) is ExternFunction and (extern := getattr(value, "_numba_lto_extern", None)):
            signature = self._encode((extern.signature.return_type, *extern.signature.args))
            index = _index(self.externs, extern)
            return f"extern {index} {extern.name} {signature} {extern.abi} {extern.cooperative}"
        if hasattr(type(value), "__cuda_array_interface__"):
            raise Unprovable("a device array")
        if isinstance(value, python_types.ModuleType):
            raise Unprovable("a module used as a value")
        if callable(value):
            raise Unprovable("not a device function (user @overload or @intrinsic code?)")
        raise Unprovable(f"an object of type {type(value).__qualname__}")

    def _add_function(self, index: int, dispatcher: Any) -> None:
        function = dispatcher.py_func
        title = getattr(function, "__qualname__", repr(function))
        if type(function) is not python_types.FunctionType or hasattr(function, "__wrapped__"):
            raise Unprovable(f"{title} is not a plain function")
        is_cuda = isinstance(dispatcher, CUDADispatcher)
        if is_cuda and dispatcher._compiler.pipeline_class is not CUDACompiler:
            raise Unprovable(f"{title} has a compiler pipeline of its own")
        code = function.__code__
        self.modules.append(str(function.__module__))  # None if exec made it
        options = {k: v for k, v in options_as_asked(dispatcher).items() if k not in _LATER_OPTIONS}
        self._has_line_tables |= bool(options.get("debug") or options.get("lineinfo"))
        self._positions.append(f"{os.path.abspath(code.co_filename)} {_line_tables(code)}")
        # A kernel's own signature is in its argument types.
        is_fixed = not dispatcher._can_compile and (index > 0 or options.get("device"))
        signatures = dispatcher.nopython_signatures if is_fixed else []

        suffix = f" ({index})" if f"function {title}" in self.parts else ""
        captured = {
            f"the options of {title}": tuple(sorted((k, _frozen(v)) for k, v in options.items())),
            f"the signatures of {title}": tuple((s.return_type, *s.args) for s in signatures),
            f"the defaults of {title}": (function.__defaults__, _frozen(function.__kwdefaults__)),
        }
        digest, references = _describe(code)
        captured |= {f"{name} in {title}": value for name, value in _resolve(function, references)}
        self.parts[f"function {title}{suffix}"] = f"{title} {digest}"
        for name, value in captured.items():
            try:
                if value is _MISSING:
                    raise Unprovable("not defined")
                self.parts[name + suffix] = self._encode(value)
            except Unprovable as what:
                raise Unprovable(f"{name} is {what}") from None


def _index(items: list[Any], item: Any) -> int:
    for index, other in enumerate(items):
        if other is item:
            return index
    items.append(item)
    return len(items) - 1


def _frozen(option: Any) -> Any:
    if isinstance(option, dict):
        return tuple(sorted(option.items()))
    if isinstance(option, list):
        return tuple(option)
    return frozenset(option) if isinstance(option, set) else option


def _resolve(function: Any, references: tuple[_Reference, ...]) -> Iterator[tuple[str, Any]]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for is_global, name, attributes in references:
        if is_global:
            value = function.__globals__.get(name, function.__builtins__.get(name, _MISSING))
        elif name not in cells:
            continue  # a local variable that an inner function shares
        else:
            try:
                value = cells[name].cell_contents
            except ValueError:
                value = _MISSING
        name = name if is_global else f"closure variable {name}"
        for attribute in attributes:
            if not isinstance(value, python_types.ModuleType):
                break
            value, name = getattr(value, attribute, _MISSING), f"{name}.{attribute}"
        yield name, value


def _with_inner(code: python_types.CodeType) -> Iterator[python_types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, python_types.CodeType):
            yield from _with_inner(constant)


def _line_tables(code: python_types.CodeType) -> list[tuple[int, bytes]]:
    return [(part.co_firstlineno, part.co_linetable) for part in _with_inner(code)]


def global_names(code: python_types.CodeType) -> list[str]:
    return [name for part in _with_inner(code) for name in part.co_names]


def _describe(code: python_types.CodeType) -> tuple[str, tuple[_Reference, ...]]:
    # Code objects that differ only in a NaN's bits or in their inner names can compare equal.
    return _describe_one(id(code), code)


@functools.lru_cache(maxsize=4096)
def _describe_one(_: int, code: python_types.CodeType) -> tuple[str, tuple[_Reference, ...]]:
    """Return a digest of the code without its position, and the outside names that it reads."""
    fields: list[bytes | str] = []
    references: list[_Reference] = []
    for part in _with_inner(code):
        counts = part.co_argcount, part.co_posonlyargcount, part.co_kwonlyargcount, part.co_flags
        names = part.co_name, part.co_names, part.co_varnames, part.co_freevars, part.co_cellvars
        constants = values.encode(part.co_consts, _inner_code)
        fields += [part.co_code, part.co_exceptiontable, repr((counts, names)), constants]
        references += _references(part.co_code, names[1:], _Opaque(part))
    return keys.digest(*fields), tuple(dict.fromkeys(references))


@dataclass(frozen=True)
class _Opaque:
    code: python_types.CodeType = field(compare=False)


# Generated kernels often differ only in their constants, and disassembling is slow.
@functools.lru_cache(maxsize=4096)
def _references(bytecode: bytes, names: object, part: _Opaque) -> list[_Reference]:
    references: list[_Reference] = []
    in_chain = False
    for instruction in dis.get_instructions(part.code):
        operation = instruction.opname
        if operation in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            references.append(_Reference(operation != "LOAD_DEREF", instruction.argval, ()))
            in_chain = True
        elif operation in ("LOAD_ATTR", "LOAD_METHOD") and in_chain:
            last = references[-1]
            references[-1] = last._replace(attributes=(*last.attributes, instruction.argval))
        elif operation != "EXTENDED_ARG":
            in_chain = False
    return references


def _inner_code(constant: Any) -> str:
    if isinstance(constant, python_types.CodeType):
        return "code"
    raise Unprovable(f"a constant of type {type(constant).__qualname__}")
