"""Argument types as users give them, and as JSON. Their `str` cannot be parsed back."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterable

import numpy as np

from ...errors import SettingError
from ...kernels.protocol import ArgTypes, Dispatcher
from ...kernels.source_tier import importable_name


class TypeText:
    def __init__(self, package: str) -> None:
        """Use the types of the copy of Numba that is in `package`."""
        self.types = importlib.import_module(f"{package}.types")
        self.sigutils = importlib.import_module(f"{package}.core.sigutils")
        self.numpy_support = importlib.import_module(f"{package}.np.numpy_support")

    def argument_types(
        self, kernel: Dispatcher, signature: object, typeof: Callable[[object], object]
    ) -> ArgTypes:
        name, types = kernel.py_func.__qualname__, self.types
        if kernel.targetoptions.get("device"):
            raise SettingError(f"{name} is a device function. Build a kernel that calls it.")
        try:
            if isinstance(signature, tuple | list):
                return tuple(a if isinstance(a, types.Type) else typeof(a) for a in signature)
            argtypes, return_type = self.sigutils.normalize_signature(signature)
        except Exception as error:
            raise SettingError(
                f"{signature!r} is not a signature for {name}: {error}. Give one such as "
                '"void(float32[::1], int64)", or a tuple of types or of example arguments.'
            ) from None
        if return_type not in (None, types.void):
            raise SettingError(
                f"The signature {signature!r} of the kernel {name} must return void."
            )
        return tuple(argtypes)

    def all_to_json(self, argtypes: Iterable[object]) -> list[object]:
        return list(map(self.to_json, argtypes))

    def all_from_json(self, described: Iterable[object]) -> ArgTypes:
        return tuple(map(self.from_json, described))

    def to_json(self, kind: object) -> object:
        types, to_json = self.types, self.to_json
        for name in str(kind), "boolean":  # which Numba 0.60 prints as bool, a name that it lacks
            if getattr(types, name, None) is kind:
                return name
        if isinstance(kind, types.Array) and type(kind) is types.Array:
            item = to_json(kind.dtype)
            return ["array", item, kind.ndim, kind.layout, kind.mutable, kind.aligned]
        if isinstance(kind, types.CPointer) and type(kind) is types.CPointer:
            return ["pointer", to_json(kind.dtype)]
        if isinstance(kind, types.BaseNamedTuple):
            return ["namedtuple", _class_name(kind.instance_class), self.all_to_json(kind)]
        if isinstance(kind, types.BaseTuple) and type(kind) in (types.Tuple, types.UniTuple):
            return ["tuple", self.all_to_json(kind)]
        if isinstance(kind, types.EnumMember):
            is_int = isinstance(kind, types.IntEnumMember)
            return ["enum", _class_name(kind.instance_class), to_json(kind.dtype), is_int]
        if isinstance(kind, types.Record | types.NPDatetime | types.NPTimedelta | types.CharSeq):
            return ["dtype", _dtype_to_json(self.numpy_support.as_dtype(kind))]
        raise SettingError(f"the argument type {kind} cannot be recorded")

    def from_json(self, described: object) -> object:
        types, from_json = self.types, self.from_json
        match described:
            case str(name) if isinstance(getattr(types, name, None), types.Type):
                return getattr(types, name)
            case ["array", item, rank, layout, mutable, aligned]:
                return types.Array(from_json(item), rank, layout, not mutable, aligned=aligned)
            case ["pointer", item]:
                return types.CPointer(from_json(item))
            case ["namedtuple", str(name), list(items)]:
                return types.BaseTuple.from_types(self.all_from_json(items), _find_class(name))
            case ["tuple", list(items)]:
                return types.BaseTuple.from_types(self.all_from_json(items))
            case ["enum", str(name), item, is_int]:
                member = types.IntEnumMember if is_int else types.EnumMember
                return member(_find_class(name), from_json(item))
            case ["dtype", dtype]:
                return self.numpy_support.from_dtype(_dtype_from_json(dtype))
        raise SettingError(f"{described!r} is not a recorded type")


def _class_name(cls: type) -> str:
    return f"{importable_name(cls.__module__)}:{cls.__qualname__}"


def _find_class(name: str) -> object:
    """Find a class by its name, without importing anything."""
    module, _, path = name.partition(":")
    is_script = module == importable_name("__main__") and module not in sys.modules
    home = sys.modules["__main__" if is_script else module]
    return functools.reduce(getattr, path.split("."), home)


def _dtype_to_json(dtype: np.dtype) -> object:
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


def _dtype_from_json(described: object) -> np.dtype:
    if isinstance(described, list):
        return np.dtype((_dtype_from_json(described[0]), tuple(described[1])))
    if isinstance(described, dict):
        return np.dtype(described | {"formats": list(map(_dtype_from_json, described["formats"]))})
    return np.dtype(described)
