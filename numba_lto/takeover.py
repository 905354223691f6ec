"""The one object through which ``numba-lto build`` changes what the rest of the package does."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Takeover:
    """The process imports modules only to build their kernels.

    So each kernel stays lazy, and a module may add the bundle that is about to be made.
    """

    kernels: dict[Any, list[object]] = field(default_factory=dict)
    """Each that was decorated, with the signatures that it was given."""
    gpu_askers: list[str] | None = None
    """While it is a list, ``cuda.is_available()`` says yes and adds the module that asked."""


current: Takeover | None = None
