"""What a program's classes and objects hold, read without running their code.

The key of a device function, a Numba type or an enum has only what the host reads of it. An
extension can read any *attachment* there too, such as ``add.identity`` or ``Unit.METRE.factor``.
"""

import collections
import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from . import bytecode, values
from .library import WRAPPERS, Library

_MAPPINGS = (dict, collections.OrderedDict, MappingProxyType)
_NAMEDTUPLE_API = {"_fields", "_field_defaults", "_make", "_replace", "_asdict"}
HEAP_TYPE = 1 << 9


def of_wrapper(value: Any) -> tuple[object, ...] | None:
    """Return what one of Python's containers or callables holds, or None for another value."""
    kind = type(value)
    if kind in (list, set):
        return kind.__name__, tuple(value) if kind is list else frozenset(value)
    if kind in _MAPPINGS:
        return kind.__name__, (*value,), (*value.values(),), *getattr(value, "__dict__", {}).items()
    if kind is functools.partial:
        return "partial", value.func, value.args, (*value.keywords.items(),), *vars(value).items()
    return (kind.__name__, *WRAPPERS[kind](value)) if kind in WRAPPERS else None


def attributes(
    value: object, is_derived: Callable[[Any], bool] | None = None
) -> tuple[tuple[str, object], ...]:
    """Return an object's own, but for the cached properties whose functions are `is_derived`."""
    kind: type = type(value)
    held = {name: getattr(value, name) for name in _slots(kind) if hasattr(value, name)}
    held |= getattr(value, "__dict__", {})
    for name in list(held):
        member = getattr(kind, name, None)
        if is_derived and isinstance(member, functools.cached_property) and is_derived(member.func):
            del held[name]
    return tuple(held.items())


@functools.lru_cache(256)
def _slots(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    slots = (name for name, member in members if inspect.ismemberdescriptor(member))
    return [name for name in slots if name != "__dict__"]  # a SimpleNamespace has it as a slot


def is_plain(cls: type, library: Library) -> bool:
    """Say whether the class is the program's, and its objects hold nothing but attributes."""
    is_written = all(base.__flags__ & HEAP_TYPE for base in cls.__mro__[:-1])
    is_programs = not (library.is_pythons(cls) or library.has_module(cls.__module__))
    return cls is SimpleNamespace or (is_written and is_programs)


def members(cls: type, library: Library) -> Mapping[str, object]:
    """Return a class's members, without those that Python has made from its fields."""
    if values.data_class(cls):  # the others are attachments
        return {
            f"{base.__name__}.{name}": member
            for base in _own_bases(cls, library)
            for name, member in vars(base).items()
            if _is_special(name) and _code_in(member) and not _is_made(member, collections, enum)
        }
    if dataclasses.is_dataclass(cls):
        written = {name: member for name, member in vars(cls).items() if not _is_made(member)}
        return {**written, "fields": tuple(map(_field, dataclasses.fields(cls)))}
    return vars(cls)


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


def _is_made(member: object, *makers: ModuleType) -> bool:
    """Say whether it is a method that `dataclasses` or one of these modules gave to a class."""
    code, files = _code_in(member), [maker.__file__ for maker in (dataclasses, *makers)]
    return code is not None and (is_generated(code) or code.co_filename in files)


def attachments(value: object, library: Library) -> list[tuple[object, str]]:
    """Return the value's attachments, each as the object that holds it and its name."""
    kind: type = type(value)
    holders, known = list[object](), set[str]()
    if isinstance(value, enum.EnumMeta):
        holders = [*_own_bases(value, library), *value.__members__.values()]
        known = {*value.__members__}
    elif isinstance(value, type) and values.is_namedtuple(value):
        holders = [*_own_bases(value, library)]
        known = {*_NAMEDTUPLE_API, *getattr(value, "_fields", ())}
    elif kind is FunctionType or library.has_module(kind.__module__):
        holders, known = [] if isinstance(value, type | ModuleType) else [value], _set_by(kind)
    found = (
        (h, name) for h in holders for name in sorted(getattr(h, "__dict__", {}).keys() - known)
    )
    return [(holder, name) for holder, name in found if not _is_special(name)]


def _own_bases(cls: type, library: Library) -> list[type]:
    return [base for base in cls.__mro__ if not library.is_pythons(base)]


def _is_special(name: str) -> bool:
    """Say whether Python uses such a member where no code names it."""
    return name.startswith("_") and name.endswith("_")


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
