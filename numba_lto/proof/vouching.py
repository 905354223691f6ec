"""Keys for extensions that cannot be proven: those that users register, and nvmath-python's."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TypeVar

from ..cache import identity
from ..errors import SettingError, ToolchainError
from . import contents
from .values import Unprovable

T = TypeVar("T")
VOUCHED = "vouched"
NVMATH = "nvmath"
NVMATH_COMPILER = "nvmath's NVRTC"
"""The part of a key that a portable bundle leaves out, as it does the rest of the toolkit."""
_INSTALLED = re.compile(r"(.*[/\\](site|dist)-packages[/\\][^/\\]+)[/\\]")

_keys: dict[int, tuple[object, Callable[..., object]]] = {}
_scratch: dict[int, object] = {}


def register_key(type_or_function: type[T] | T, key: Callable[[T], str]) -> None:
    """Vouch for an extension that numba_lto cannot prove, so that its kernels are cached whole.

    Args:
        type_or_function: A Python class, a subclass of Numba's ``Type``, or a function that has
            an ``@overload`` or is an ``@intrinsic``.
        key: Gets a value of that class, or the function, and returns a string. The string must
            change whenever something that numba_lto cannot read would give other code.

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


def is_subject(value: object) -> bool:
    """Say whether a key was registered for this very value, and not for its class."""
    return id(value) in _keys


def is_scratch(value: object) -> bool:
    """Say whether a container was empty when it was first met, as a memo or a log of calls is."""
    if type(value) in (list, dict, set) and not value:
        _scratch[id(value)] = value
    return id(value) in _scratch


def installed_identity(value: object) -> str | None:
    """Return the identity of the installed package that defines a function or class, if any."""
    module = value.__module__ if isinstance(value, type) else None
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    installed = _INSTALLED.match(str(getattr(sys.modules.get(str(module)), "__file__", "")))
    return identity.of_folder(installed[1]) if installed else None


def key_of(value: object) -> str | None:
    """Return what the user has vouched that this value stands for."""
    if not _keys:
        return None
    subjects = [] if isinstance(value, type) else [value]
    for subject in [*subjects, *type(value).__mro__]:
        if id(subject) in _keys:
            name, text = getattr(subject, "__qualname__", ""), _keys[id(subject)][1](value)
            if not isinstance(text, str):
                raise SettingError(
                    f"The key that was registered for {name} returned {text!r}. Return a string."
                )
            return f"{VOUCHED} {name} {text!r}"
    return None


def nvmath_contents(value: object) -> object | None:
    """Return what stands for one of nvmath-python's objects, beside `nvmath_parts`."""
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
    return home, kind, contents.attributes(value, is_derived=lambda function: True)


def nvmath_parts() -> dict[str, str]:
    """Return what decides nvmath's code, which is for the current GPU whatever the target is."""
    gpu = None
    with contextlib.suppress(RuntimeError):
        gpu = sys.modules[f"{NVMATH}.device.common_cuda"].get_current_device_cc()
    for name in os.environ:
        if "MATHDX_NVRTC" in name:  # its options can name files
            raise Unprovable(f"{name} changes what libmathdx compiles", "Unset it")
    return {"nvmath's GPU": repr(gpu), **nvmath_identity()}


@functools.cache
def nvmath_identity() -> dict[str, str]:
    from cuda import pathfinder

    from ..toolkit import libraries

    library = compiler = "none"
    with contextlib.suppress(pathfinder.DynamicLibNotFoundError, ToolchainError):
        library = libraries.identify(pathfinder.load_nvidia_dynamic_lib("mathdx").abs_path)
        compiler = libraries.find("nvrtc").identity
    package = identity.version_of(sys.modules[NVMATH])
    return {NVMATH: package, "libmathdx": library, NVMATH_COMPILER: compiler}
