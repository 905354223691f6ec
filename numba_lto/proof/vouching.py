"""Keys for extensions that cannot be proven: those that users register, and nvmath-python's."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TypeVar

from ..cache import identity
from ..errors import SettingError

T = TypeVar("T")
NVMATH = "nvmath"

_keys: dict[int, tuple[object, Callable[..., object]]] = {}


def register_key(type_or_function: type[T] | T, key: Callable[[T], str]) -> None:
    """Vouch for an extension that numba_lto cannot prove, so that its kernels are cached whole.

    Args:
        type_or_function: A Python class, a subclass of Numba's ``Type``, or a function that has
            an ``@overload`` or is an ``@intrinsic``.
        key: Gets a value of that class, or the function, and returns a string. The string must
            change whenever the extension would give other code.

    Example::

        numba_lto.register_key(scale, lambda function: os.environ["SCALE"])
    """
    if not (callable(type_or_function) and callable(key)):
        raise SettingError(
            "register_key takes a class or a function, and then a function that returns a string. "
            f"It got {type_or_function!r} and {key!r}."
        )
    _keys[id(type_or_function)] = type_or_function, key


def has_keys() -> bool:
    return bool(_keys)


def key_of(value: object) -> str | None:
    """What the user has vouched that this value stands for."""
    subjects = [] if isinstance(value, type) else [value]
    for subject in [*subjects, *type(value).__mro__] if _keys else ():
        if id(subject) in _keys:
            name, text = getattr(subject, "__qualname__", ""), _keys[id(subject)][1](value)
            if not isinstance(text, str):
                raise SettingError(
                    f"The key that was registered for {name} returned {text!r}. Return a string."
                )
            return f"vouched {name} {text!r}"
    return None


def nvmath_contents(value: object) -> object | None:
    """What stands for one of nvmath-python's objects, beside `nvmath_identity`."""
    if isinstance(value, FunctionType):
        home, kind = value.__globals__.get("__name__"), value.__code__.co_qualname
    else:
        cls = value if isinstance(value, type) else type(value)
        home, kind = cls.__module__, cls.__qualname__
    if not str(home).startswith(f"{NVMATH}.device."):
        return None
    if isinstance(value, FunctionType | type):
        is_unique = "<locals>" not in kind
        aliases = (n for n, other in list(vars(sys.modules[str(home)]).items()) if other is value)
        # Its factories give their products names of their own.
        return home, kind, value.__name__, None if is_unique else min(aliases, default=None)
    if hasattr(value, "_code") and hasattr(value, "mangling_args"):  # a Numba type
        return home, kind, str(value), getattr(value, "instance_type", None)
    return home, kind, attributes(value)


def attributes(value: object) -> tuple[tuple[str, object], ...]:
    """An object's own, without those that it works out on first use."""
    kind = type(value)
    slots = (name for base in kind.__mro__ for name in vars(base) if _is_slot(vars(base)[name]))
    held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    held |= getattr(value, "__dict__", {})
    return tuple(
        (name, item)
        for name, item in held.items()
        if not isinstance(getattr(kind, name, None), functools.cached_property)
    )


def _is_slot(member: object) -> bool:
    return type(member).__name__ == "member_descriptor"


@functools.cache
def nvmath_identity() -> str:
    """Of the package, and of libmathdx, which makes the code that it links."""
    from cuda import pathfinder

    from ..toolchain import libraries

    try:
        library = libraries.identify(pathfinder.load_nvidia_dynamic_lib("mathdx").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        library = "none"
    return f"{identity.version_of(sys.modules[NVMATH])} {library}"
