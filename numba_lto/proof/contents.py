"""What a program's classes and objects hold, read without running their code."""

import collections
import dataclasses
import enum
import functools
from collections.abc import Mapping
from types import CodeType, FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

from . import attachments, values
from .library import Library

_MAPPINGS = (dict, collections.OrderedDict, MappingProxyType)
_HEAP_TYPE = 1 << 9


def of_wrapper(value: Any) -> tuple[object, ...] | None:
    """Return what one of Python's containers or callables holds, or None for another value."""
    kind = type(value)
    if kind in (list, set):
        return kind.__name__, tuple(value) if kind is list else frozenset(value)
    if kind in _MAPPINGS:
        return kind.__name__, (*value,), (*value.values(),), *getattr(value, "__dict__", {}).items()
    if kind in (staticmethod, classmethod):
        return kind.__name__, value.__func__
    if kind is property:
        return "property", value.fget, value.fset
    if kind is functools.cached_property:
        return "property", value.func
    if kind is functools.partial:
        return "partial", value.func, value.args, (*value.keywords.items(),), *vars(value).items()
    return ("method", value.__func__, value.__self__) if kind is MethodType else None


def is_plain(cls: type, library: Library) -> bool:
    """Say whether the class is the program's, and its objects hold nothing but attributes."""
    is_written = all(base.__flags__ & _HEAP_TYPE for base in cls.__mro__[:-1])
    is_programs = not (library.is_pythons(cls) or library.has_module(cls.__module__))
    return cls is SimpleNamespace or (is_written and is_programs)


def is_pythons(cls: type, library: Library) -> bool:
    """Say whether the class is built in or from the standard library, and so cannot be read."""
    return not cls.__flags__ & _HEAP_TYPE or library.is_pythons(cls)


def members(cls: type, library: Library) -> Mapping[str, object]:
    """Return a class's members, without those that Python has made from its fields."""
    found: Mapping[str, object] = vars(cls)
    if values.data_class(cls):  # the others are attachments
        return {
            f"{base.__name__}.{name}": member
            for base in attachments.own_bases(cls, library)
            for name, member in vars(base).items()
            if attachments.is_special(name) and _is_written(member)
        }
    if dataclasses.is_dataclass(cls):
        found = {name: member for name, member in found.items() if not _is_made(member)}
        return {**found, "fields": tuple(map(_field, dataclasses.fields(cls)))}
    return found


def _field(field: "dataclasses.Field[object]") -> tuple[object, ...]:
    """Describe a field. With slots, its default is not among the members of the class."""
    given = field.name, field.compare, field.repr, field.init, field.kw_only
    defaults = field.default, field.default_factory
    return *given, *(() if each is dataclasses.MISSING else (each,) for each in defaults)


def is_generated(code: CodeType) -> bool:
    """Say whether `dataclasses` or `namedtuple` made the code, from the fields."""
    return code.co_filename == "<string>" and code.co_qualname.startswith(("__create_fn__", "<"))


def _code_in(member: object) -> CodeType | None:
    function = getattr(member, "fget", None) or getattr(member, "__wrapped__", member)
    return function.__code__ if isinstance(function, FunctionType) else None


def _is_made(member: object) -> bool:
    code = _code_in(member)
    return code is not None and (is_generated(code) or code.co_filename == dataclasses.__file__)


def _is_written(member: object) -> bool:
    """Say whether it is a method that the user gave to an enum or a namedtuple."""
    code, generators = _code_in(member), (collections.__file__, enum.__file__)
    return code is not None and not _is_made(member) and code.co_filename not in generators
