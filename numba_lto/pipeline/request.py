"""What goes into a build, and what comes out."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..binaries.model import Arch, Kind
from ..binaries.shapes import Prototype, Shape
from ..cache import keys
from ..cxx.source_options import NO_OPTIONS, SourceOptions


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
    """What the C++ compiler made this from."""
    made_by: str | None = None
    """The library of this process that made it, or "nvmath" if NVRTC made it for that package."""
    parts: tuple[bytes, ...] = field(default=(), compare=False, repr=False)
    """What the linker gets in place of `data`, if it would skip or refuse some of that."""
    wrappers: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The functions through which a kernel calls it, if it is the unit of a ``Header``."""

    @property
    def label(self) -> str:
        return self.path or self.name

    @functools.cached_property
    def digest(self) -> str:
        return keys.digest(self.data)


class Declaration(NamedTuple):
    """An external function as the kernel calls it."""

    name: str
    abi: str
    """With "numba" the result goes through the first parameter, and with "c" it is returned."""
    signature: str
    """As the user would write it, for messages."""
    prototype: Prototype
    """A tuple is passed as its scalars. The place for a result is aligned for any struct."""

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "Declaration":
        name, abi, signature, prototype = data
        return cls(name, abi, signature, Prototype.from_json(prototype))

    @property
    def slot(self) -> Shape | None:
        """Return the place for the result, where Numba's ABI passes a pointer to one."""
        return self.prototype.parameters[0].pointee if self.abi == "numba" else None


@dataclass(frozen=True)
class KernelIR:
    modules: tuple[str, ...] = field(repr=False)
    entry_name: str
    declarations: tuple[Declaration, ...] = ()
    code: Input | None = None
    """From a host that runs NVVM itself. Any `modules` are then the same code with its lines."""


class Target(NamedTuple):
    arch: Arch
    find_ir_arch: Callable[[Arch], Arch] | None = None

    @property
    def ir_arch(self) -> Arch:
        """Return what NVVM compiles for, which is older if the toolkit does not know the GPU."""
        return self.find_ir_arch(self.arch) if self.find_ir_arch else self.arch


@dataclass(frozen=True)
class Options:
    lto: bool = False
    debug: bool = False
    debug_sources: bool = False
    """Whether sources get -G, which changes their arithmetic. With `debug` alone they get lines."""
    lineinfo: bool = False
    fastmath: bool = False
    """It is for NVVM alone, as on the hosts."""
    nvvm_level: int = 3
    max_registers: int | None = None
    link_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    """The files that the host would use."""

    find_toolkit: Callable[[], tuple[str | None, tuple[str, ...]]] = lambda: (None, ())
    """It is called only when a tool needs them: a portable bundle serves with no toolkit."""
    extra_include_dirs: tuple[str, ...] = ()
    declared_names: tuple[str, ...] = ()
    """Functions whose prototypes later kernels are likely to ask about."""

    @property
    def libdevice(self) -> str | None:
        return self.find_toolkit()[0]

    @property
    def toolkit_include_dirs(self) -> tuple[str, ...]:
        return self.find_toolkit()[1]


@dataclass(frozen=True)
class BuildRequest:
    name: str
    target: Target
    options: Options
    environment: Environment
    inputs: tuple[Input, ...] = ()
    ir: KernelIR | None = None
    device_runtime: Callable[[], Input] | None = None
    """Reads libcudadevrt.a, if the link turns out to need it."""
    cooperative: bool = False
    """Such a kernel always needs it."""

    @property
    def declarations(self) -> tuple[Declaration, ...]:
        return self.ir.declarations if self.ir else ()


@dataclass(frozen=True)
class Artifact:
    """A built kernel."""

    cubin: bytes = field(repr=False)
    entry_name: str
    log: str = field(repr=False)
