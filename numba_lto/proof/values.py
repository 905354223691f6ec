"""Exact text for plain data. The list of types is closed."""

import enum
import gc
import hashlib
import inspect
import marshal
import re
import struct
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

REFERENCE = re.compile("\0(\\d+)\0")
"""Stands for an object, by its id. No other text has a NUL."""
_EMPTY = ()
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_FEW = 32
# An object takes about as long to describe as 50 scalars do, or 10,000 bytes of an array.
MOST_OBJECTS, _OBJECT, _BYTES_PER_SCALAR = 2000, 50, 200


class Unprovable(Exception):
    """Something that a kernel reaches could change without the change being seen."""

    def __init__(self, what: str, fix: str = "", place: str = "") -> None:
        """Say what cannot be proven, the way out, and the file and line."""
        self.what, self.fix, self.place = what, fix, place

    def __str__(self) -> str:
        return (
            self.what + (f" ({self.place})" if self.place else "") + (self.fix and f". {self.fix}")
        )


def encode(value: Any, other: Callable[[object], str], *, is_ordered: bool = False) -> str:
    """Return the text for `value`. `other` gives it for whatever is not plain data, or raises.

    `is_ordered` says that the order in which a set yields its items counts too.
    """

    def each(items: Iterable[object]) -> str:
        return ",".join([encode(item, other, is_ordered=is_ordered) for item in items])

    kind = type(value)
    if value is None or value is ... or value is NotImplemented or kind in (bool, str, bytes):
        return repr(value)
    if kind is int:
        return hex(value)
    if kind is tuple and len(value) > _FEW and SCALARS.issuperset(map(type, value)):
        return f"scalars:{hashlib.sha256(marshal.dumps(value, 2)).hexdigest()}"
    if kind is tuple:
        return f"({each(value)})"
    if kind in (float, complex):
        return f"{kind.__name__}:{struct.pack('<dd', value.real, value.imag).hex()}"
    if kind is frozenset and is_ordered:
        return f"{{{each(value)}}}"
    if kind is frozenset:
        # Objects are numbered as they are met, and neither order may follow their addresses.
        texts = [encode(item, other) for item in sorted(value, key=name_of)]
        return f"{{{','.join(sorted(texts, key=lambda text: REFERENCE.sub('', text)))}}}"
    if kind in (slice, range):
        return f"{kind.__name__}({each((value.start, value.stop, value.step))})"
    if issubclass(kind, enum.Enum):
        return f"{other(kind)}.{value.name}={encode(value.value, other)}"
    if is_namedtuple(kind):
        return f"{other(kind)}({each(value)}){each(getattr(value, '__dict__', {}).items())}"
    if kind in (np.ndarray, np.recarray) or (
        issubclass(kind, np.generic) and kind.__module__ == "numpy"
    ):
        flags = value.flags
        layout = value.shape, value.strides, flags.aligned, flags.f_contiguous, flags.writeable
        contents = hashlib.sha256(value.tobytes()).hexdigest()
        return f"{other(kind)}({each([value.dtype])},{layout},{contents})"
    if issubclass(kind, np.dtype):
        return f"dtype({each(_dtype(value))})"
    return other(value)


def is_large(value: object) -> bool:
    """Say whether describing nested containers would take about as long as a front end does."""
    parts, seen, size = [value], {id(value)}, 0
    for part in parts:
        if isinstance(part, np.ndarray):
            size += part.nbytes // _BYTES_PER_SCALAR
        elif issubclass(type(part), tuple | list | dict | set | frozenset):
            items = gc.get_referents(part)
            size += len(items)
            if not SCALARS.issuperset(map(type, items)):
                new = {id(i): i for i in items if type(i) not in SCALARS and id(i) not in seen}
                size += len(new) * _OBJECT
                seen.update(new)
                parts += new.values()
        if size > MOST_OBJECTS * _OBJECT:
            return True
    return False


def name_of(value: object) -> str:
    """Return what an object is called, without running its code."""
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__qualname__
    names = (inspect.getattr_static(value, key, None) for key in ("__qualname__", "name"))
    return next((name for name in names if type(name) is str), type(value).__qualname__)


def data_class(cls: Any) -> tuple[object, ...] | None:
    """Return what a kernel can see of an enum or a namedtuple class, or None for another."""
    if isinstance(cls, enum.EnumMeta):
        table: Mapping[str, enum.Enum] = cls.__members__
        members = tuple((name, member.value) for name, member in table.items())
        return "enum", cls.__qualname__, tuple(base.__name__ for base in cls.__mro__), members
    if is_namedtuple(cls):
        return "namedtuple", cls.__qualname__, cls.__name__, cls._fields, cls.__new__.__defaults__
    return None


def is_namedtuple(cls: object) -> bool:
    if not (isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return False
    # A subclass with a constructor of its own has code that the fields do not describe.
    maker = next(base for base in cls.__mro__ if "__new__" in vars(base))
    return "_fields" in vars(maker) and isinstance(cls.__new__, types.FunctionType)


def shared_parts(values: Iterable[object], kinds: type | types.UnionType) -> list[tuple[int, int]]:
    """Return the places of the parts of these kinds that are the same object, as ``is`` sees."""
    parts, first, shared = list(values), dict[int, int](), []
    for place, part in enumerate(parts):
        is_counted = isinstance(part, kinds) and part is not _EMPTY
        if is_counted and first.setdefault(id(part), place) != place:
            shared.append((first[id(part)], place))
        elif isinstance(part, tuple):
            parts += part
    return shared


def _dtype(dtype: np.dtype) -> tuple[object, ...]:
    if dtype.hasobject:
        raise Unprovable("an array of Python objects", "Give it a numeric dtype")
    tables = (tuple((table or {}).items()) for table in (dtype.fields, dtype.metadata))
    return dtype.str, dtype.char, dtype.isalignedstruct, dtype.subdtype, dtype.names, *tables
