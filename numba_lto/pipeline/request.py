"""What goes into a build, and what comes out."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from ..binaries.model import Arch, Kind
from ..cache import keys


@dataclass(frozen=True)
class SourceOptions:
    include_dirs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    pre_includes: tuple[str, ...] = ()
    headers: tuple[tuple[str, bytes], ...] = ()
    fastmath: bool | None = None
    """None follows the kernel."""


NO_OPTIONS = SourceOptions()


@dataclass(frozen=True)
class Input:
    name: str
    kind: Kind
    data: bytes = field(repr=False)
    path: str | None = None
    options: SourceOptions = NO_OPTIONS
    builtin: bool = False
    """Supplied by Numba or the toolkit, and not by the user."""
    source: "Input | None" = None
    """What NVRTC made this from."""
    made_by: str | None = None
    """The library of this process that made it."""

    @property
    def label(self) -> str:
        return self.path or self.name

    @functools.cached_property
    def digest(self) -> str:
        return keys.digest(self.data)


class Declaration(NamedTuple):
    """An external function as the kernel calls it, in LLVM's types."""

    name: str
    abi: str
    signature: str
    result: str
    parameters: tuple[str, ...]
    returns_nothing: bool


@dataclass(frozen=True)
class KernelIR:
    modules: tuple[str, ...] = field(repr=False)
    entry_name: str
    declarations: tuple[Declaration, ...] = ()
    loops_over_linked_code: bool = False


class Target(NamedTuple):
    arch: Arch
    ir_arch: Arch
    """What NVVM compiles for, which is older if the toolkit does not know the GPU."""


@dataclass(frozen=True)
class Options:
    lto: bool = False
    debug: bool = False
    lineinfo: bool = False
    fastmath: bool = False
    optimize: bool = True
    max_registers: int | None = None
    link_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    """The files that numba-cuda would use."""

    libdevice: str | None
    toolkit_include_dirs: tuple[str, ...]
    extra_include_dirs: tuple[str, ...]
    declared_names: tuple[str, ...] = ()
    """Functions whose prototypes later kernels are likely to ask about."""


@dataclass(frozen=True)
class BuildRequest:
    name: str
    target: Target
    options: Options
    environment: Environment
    inputs: tuple[Input, ...] = ()
    ir: KernelIR | None = None
    is_trial: bool = False
    """The real link follows, and gives the warnings."""


@dataclass(frozen=True)
class Artifact:
    """A built kernel."""

    cubin: bytes = field(repr=False)
    entry_name: str
    log: str = field(repr=False)
