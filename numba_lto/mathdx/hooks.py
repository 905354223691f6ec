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
    if get_code := vars(module).get("commondx_get_code_ltoir"):
        vars(module)["commondx_get_code_ltoir"] = _noting_code(get_code)


def _noting_code(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> None:
        stock(*args, **kwargs)
        if switch.is_enabled() and isinstance(buffer := args and args[-1], bytearray):
            from ..host.numba_core import linkables

            linkables.from_nvmath.add(keys.digest(bytes(buffer)))

    return wrapper


def _through(ours: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = functools.partial(stock, *args, **kwargs)
        if switch.is_enabled() and (settings.current().cache != "off" or bundles.folders()):
            return pkgutil.resolve_name(f"{__package__}.{ours}")(call)
        return call()

    return wrapper
