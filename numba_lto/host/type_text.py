"""Argument types as JSON, for recordings. Their `str` is ambiguous and cannot be parsed back."""

import functools
import importlib
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.np import numpy_support

from ..errors import SettingError
from .source_tier import importable_name


def to_json(kind: Any) -> Any:
    described = _describe(kind)
    if described is None:
        raise SettingError(f"the argument type {kind} cannot be recorded")
    return described


def _describe(kind: Any) -> Any:
    if getattr(types, str(kind), None) is kind:
        return str(kind)
    if type(kind) is types.Array:
        return ["array", to_json(kind.dtype), kind.ndim, kind.layout, kind.mutable, kind.aligned]
    if type(kind) is types.CPointer:
        return ["pointer", to_json(kind.dtype)]
    if isinstance(kind, types.BaseNamedTuple):
        return ["namedtuple", _class_name(kind.instance_class), list(map(to_json, kind))]
    if type(kind) in (types.Tuple, types.UniTuple):
        return ["tuple", list(map(to_json, kind))]
    if isinstance(kind, types.EnumMember):
        is_int = isinstance(kind, types.IntEnumMember)
        return ["enum", _class_name(kind.instance_class), to_json(kind.dtype), is_int]
    if isinstance(kind, types.Record | types.NPDatetime | types.NPTimedelta | types.CharSeq):
        return ["dtype", _dtype_to_json(numpy_support.as_dtype(kind))]
    return None


def from_json(described: Any) -> Any:
    match described:
        case str(name) if isinstance(getattr(types, name, None), types.Type):
            return getattr(types, name)
        case ["array", item, dimensions, layout, mutable, aligned]:
            return types.Array(from_json(item), dimensions, layout, not mutable, aligned=aligned)
        case ["pointer", item]:
            return types.CPointer(from_json(item))
        case ["namedtuple", name, items]:
            return types.BaseTuple.from_types(list(map(from_json, items)), _find_class(name))
        case ["tuple", items]:
            return types.BaseTuple.from_types(list(map(from_json, items)))
        case ["enum", name, item, is_int]:
            member = types.IntEnumMember if is_int else types.EnumMember
            return member(_find_class(name), from_json(item))
        case ["dtype", dtype]:
            return numpy_support.from_dtype(_dtype_from_json(dtype))
    raise SettingError(f"{described!r} is not a recorded type")


def _class_name(cls: type) -> str:
    return f"{importable_name(cls.__module__)}:{cls.__qualname__}"


def _find_class(name: str) -> Any:
    module, _, path = name.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


def _dtype_to_json(dtype: Any) -> Any:
    if dtype.subdtype:
        return [_dtype_to_json(dtype.base), dtype.shape]
    if not dtype.names:
        return dtype.str
    return {
        "names": dtype.names,
        "formats": [_dtype_to_json(dtype.fields[name][0]) for name in dtype.names],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _dtype_from_json(described: Any) -> Any:
    if isinstance(described, list):
        return np.dtype((_dtype_from_json(described[0]), tuple(described[1])))
    if isinstance(described, dict):
        return np.dtype(described | {"formats": list(map(_dtype_from_json, described["formats"]))})
    return np.dtype(described)
