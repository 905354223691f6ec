"""Attributes that a program has attached to objects whose key is only a summary.

The key of a device function, a Numba type or an enum has what the host reads of it. An extension
can read anything else there too, such as ``add.identity`` or ``Unit.METRE.factor``.
"""

import enum
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from . import bytecode, values
from .library import Library

_NAMEDTUPLE_API = {"_fields", "_field_defaults", "_make", "_replace", "_asdict"}


def find(value: object, library: Library) -> Iterator[tuple[object, str]]:
    """Yield the value's attachments, each as the object that holds it and its name."""
    kind: type = type(value)
    if isinstance(value, enum.EnumMeta):
        members: list[enum.Enum] = [*value.__members__.values()]
        holders, known = [*own_bases(value, library), *members], {*value.__members__}
    elif isinstance(value, type):
        holders = [*own_bases(value, library)] if values.is_namedtuple(value) else []
        known = {*_NAMEDTUPLE_API, *getattr(value, "_fields", ())} if holders else set()
    elif kind is FunctionType or (
        not isinstance(value, ModuleType) and library.has_module(kind.__module__)
    ):
        holders, known = [value], _set_by(kind)
    else:
        return
    for holder in holders:
        for name in sorted(getattr(holder, "__dict__", {}).keys() - known):
            if not is_special(name):
                yield holder, name


def own_bases(cls: type, library: Library) -> list[type]:
    """Return the class and its bases, without Python's."""
    return [base for base in cls.__mro__ if not library.is_pythons(base)]


def is_special(name: str) -> bool:
    """Say whether Python uses such a member where no code names it."""
    return name.startswith("_") and name.endswith("_")


def names_in(code: CodeType) -> Iterator[str]:
    """Yield the names of the attributes that the code could read, also through ``getattr``."""
    for part in bytecode.with_inner(code):
        yield from part.co_names
        yield from (constant for constant in part.co_consts if isinstance(constant, str))


@functools.cache
def _set_by(cls: type) -> set[str]:
    """Return the attributes that a class of the host gives to its own objects."""
    names = {"_code"}  # the metaclass of Numba's types sets it
    for name, member in vars(cls).items():
        if isinstance(member, functools.cached_property):
            names.add(name)
        elif isinstance(member, FunctionType):
            names.update(bytecode.stored_attributes(member.__code__))
    return names.union(*map(_set_by, cls.__bases__))
