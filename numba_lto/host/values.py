"""Exact text for the values that a kernel can capture. The list of types is closed."""

import enum
import functools
import hashlib
import struct
import sys
import types as python_types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba.cuda import types

_LIBRARIES = {"builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "numba_cuda"}


class Unprovable(Exception):
    """Something that a kernel reaches could change without the change being seen."""


def is_library_module(name: object) -> bool:
    """These are covered by the version numbers in the key."""
    return isinstance(name, str) and name.partition(".")[0] in _LIBRARIES and ".tests" not in name


def library_name(value: Any) -> str | None:
    """The name under which a library holds this very function or class."""
    module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None)
    if not callable(value) or not is_library_module(module):
        return None
    home = sys.modules.get(str(module))
    path = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    if (
        functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), home)
        is value
    ):
        return f"{module}.{path}"
    # What a factory made shares its qualified name with its siblings.
    for place in filter(None, (home, sys.modules["numba.cuda"])):
        if names := [name for name, other in list(vars(place).items()) if other is value]:
            return f"{place.__name__}.{min(names)}"
    return None


def encode(value: Any, other: Callable[[Any], str]) -> str:
    """`other` encodes classes, functions and whatever else is not plain data, or raises."""

    def each(items: Any) -> str:
        return ",".join(encode(item, other) for item in items)

    kind = type(value)
    if value is None or value is Ellipsis or kind in (bool, str, bytes):
        return repr(value)
    if kind is int:
        return hex(value)
    if kind in (float, complex):
        return f"{kind.__name__}:{struct.pack('<dd', value.real, value.imag).hex()}"
    if kind is tuple:
        return f"({each(value)})"
    if kind is frozenset:
        return f"{{{','.join(sorted(encode(item, other) for item in value))}}}"
    if kind in (slice, range):
        return f"{kind.__name__}({each((value.start, value.stop, value.step))})"
    if isinstance(value, enum.Enum):
        return f"{encode(kind, other)}.{value.name}={encode(value.value, other)}"
    if isinstance(value, tuple) and _is_namedtuple(kind):
        return f"{encode(kind, other)}({each(value)})"
    if kind in (np.ndarray, np.recarray) or (isinstance(value, np.generic) and library_name(kind)):
        layout = value.shape, value.strides, value.flags.aligned, value.flags.f_contiguous
        contents = hashlib.sha256(value.tobytes()).hexdigest()
        return f"{kind.__name__}({_dtype(value.dtype)},{layout},{contents})"
    if isinstance(value, np.dtype):
        return _dtype(value)
    if isinstance(value, types.Type):
        return _numba_type(value, other)
    if isinstance(value, enum.EnumMeta):
        table: Mapping[str, enum.Enum] = value.__members__
        members = tuple((name, member.value) for name, member in table.items())
        bases = [base.__name__ for base in value.__mro__]
        return f"enum {other(value)}{bases}{encode(members, other)}"
    if _is_namedtuple(value):
        defaults = encode(value.__new__.__defaults__, other)
        return f"namedtuple {other(value)}{value._fields}{defaults}"
    return other(value)


def is_data_class(value: Any) -> bool:
    return isinstance(value, enum.EnumMeta) or _is_namedtuple(value)


def _is_namedtuple(cls: Any) -> bool:
    if not (isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return False
    # A subclass with a constructor of its own has code that the fields do not describe.
    maker = next(base for base in cls.__mro__ if "__new__" in vars(base))
    return "_fields" in vars(maker) and isinstance(cls.__new__, python_types.FunctionType)


def _dtype(dtype: Any) -> str:
    if dtype.hasobject:
        raise Unprovable("an array of Python objects")
    if dtype.subdtype:
        return f"{_dtype(dtype.base)}{dtype.shape}"
    if dtype.fields:
        fields = [(name, _dtype(field[0]), *field[1:]) for name, field in dtype.fields.items()]
        return f"record{fields}{dtype.itemsize},{dtype.isalignedstruct}"
    return f"dtype({dtype.str})"


def _numba_type(value: Any, other: Callable[[Any], str]) -> str:
    kind = type(value)
    if not is_library_module(kind.__module__):
        raise Unprovable(f"the extension type {value}")
    if isinstance(value, types.Dispatcher):
        return f"type of {other(value.dispatcher)}"
    # `key` is what Numba compares types by. Their text can be equal where they are not.
    key = value.value if isinstance(value, types.Omitted) else value.key
    if isinstance(value, types.Record):
        key = key, tuple((name, *field) for name, field in value.fields.items())
    return f"{kind.__qualname__}<{encode(key, other)}>"
