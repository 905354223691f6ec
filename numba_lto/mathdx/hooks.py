"""Wrap nvmath's ways to NVRTC as they are imported. While off, the wrappers only pass calls on."""

import functools
import pkgutil
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import settings
from ..cache import bundles, keys
from ..host import switch

# The functions that are left out compile nothing, and some of them run in finalizers.
_MAY_COMPILE = re.compile(r"[a-z]+dx_(?!destroy_|set_|\w+_to_str)")


def attach(module: ModuleType) -> None:
    """Take one of `_startup.NVMATH_MODULES`."""
    for name, value in list(vars(module).items()):
        if name == "Program" or (_MAY_COMPILE.match(name) and callable(value)):
            ours = "shim:Program" if name == "Program" else "interception:run"
            setattr(module, name, _through(ours, value))
    for name in vars(module).keys() & {"commondx_get_code_ltoir", "_compile_ltoir"}:
        setattr(module, name, _noting_code(getattr(module, name)))


def _noting_code(stock: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(stock, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> object:
        result = stock(*args, **kwargs)
        code = result or (args and args[-1])  # The shim is returned, and libmathdx fills a buffer.
        if switch.is_enabled() and isinstance(code, bytes | bytearray):
            from ..host.numba_core import linkables

            linkables.from_nvmath.add(keys.digest(bytes(code)))
        return result

    return wrapper


def _through(ours: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = functools.partial(stock, *args, **kwargs)
        if switch.is_enabled() and (settings.current().cache != "off" or bundles.folders()):
            return pkgutil.resolve_name(f"{__package__}.{ours}")(call)
        return call()

    return wrapper
