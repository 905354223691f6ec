"""Which hosts the program uses, and which of them a kernel belongs to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _startup
from ..errors import SettingError

if TYPE_CHECKING:
    from ..kernels.protocol import SomeHost
    from .activation import Activation


def activations() -> list[Activation]:
    """Return the activation of each host that the program has imported."""
    folders = _startup.imported_hosts()
    return [_startup.host_module(folder, "activation").ACTIVATION for folder in folders]


def require_support(what: str) -> None:
    """Raise `ToolchainError` if none of them can be used."""
    if (found := activations()) and all(activation.obstacle() for activation in found):
        found[0].require_support(what)


def usable() -> list[SomeHost]:
    return [activation.host() for activation in activations() if not activation.obstacle()]


def of(kernel: object) -> SomeHost:
    return _activation_of(kernel).host()


def folder_of(kernel: object) -> str:
    return _startup.WATCHED[_activation_of(kernel).package]


def load(folder: str) -> SomeHost:
    """Import a host, whether or not the program has. Raises if it is missing or unusable."""
    activation: Activation = _startup.host_module(folder, "activation").ACTIVATION
    activation.require_support(activation.name)
    return activation.host()


def _activation_of(kernel: object) -> Activation:
    for activation in activations():
        if activation.owns(kernel):
            activation.require_support("numba_lto")
            return activation
    raise SettingError(f"{kernel!r} is not a kernel. Decorate it with @cuda.jit.")
