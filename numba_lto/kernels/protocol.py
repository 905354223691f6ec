"""The `Host` protocol, which has what differs between hosts, and the description of a kernel."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from ..binaries.model import Arch
from ..cache.entry import Entry
from ..cache.layers import Cache
from ..pipeline.build import Built
from ..pipeline.request import BuildRequest, Input
from ..proof.fingerprint import Fingerprint

if TYPE_CHECKING:
    from ..host.travel.carrier import Carrier

ArgTypes = tuple[object, ...]
"""The types of a kernel's arguments, as its host has them."""


class Dispatcher(Protocol):
    """What a host's ``cuda.jit`` returns."""

    py_func: FunctionType
    targetoptions: dict[str, object]

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class KernelSpec:
    """A kernel as it was read from its dispatcher, once for each build."""

    dispatcher: Dispatcher
    argtypes: ArgTypes
    link_items: tuple[object, ...]
    """What the user passed as ``link=``. The front end finds more."""
    request: BuildRequest
    """The name, target and options, with no code yet."""
    is_kernel: bool = field(default=True, kw_only=True)
    """It is False for ``cuda.compile``, whose code goes to the caller and is not linked."""

    def __str__(self) -> str:
        arguments = ", ".join(map(str, self.argtypes))
        return f"{self.request.name}({arguments}) for {self.request.target.arch}"


class Lowered(Protocol):
    """What a host's front end made of a kernel."""

    @property
    def entry_name(self) -> str: ...


Spec = TypeVar("Spec", bound=KernelSpec)
Result = TypeVar("Result", bound=Lowered)


class Host(Protocol[Spec, Result]):
    # The steps of `building.build_kernel`, in order.

    def describe(self, dispatcher: Dispatcher, argtypes: ArgTypes, arch: Arch) -> Spec: ...

    def prove(self, spec: Spec) -> Fingerprint:
        """Describe all that `lower` would read, or raise `Unprovable`."""

    def before_compile(self, *, is_proven: bool) -> None:
        """Catch up with what hits have skipped, where `lower` would now do it otherwise."""

    def lower(self, spec: Spec, cache: Cache) -> Result:
        """Run the front end. This is the only step that holds the host's lock."""

    def to_entry(self, spec: Spec, lowered: Result, fingerprint: Fingerprint) -> Entry:
        """Store the result, or raise `Unprovable` if it used what the fingerprint lacks."""

    def from_entry(self, spec: Spec, entry: Entry, fingerprint: Fingerprint) -> Result:
        """Load the result, or raise `Unprovable` if it would use an extension added since."""

    def complete(self, spec: Spec, lowered: Result) -> BuildRequest:
        """Add the kernel's code, and all that it links, to the request."""

    def link(self, spec: Spec, request: BuildRequest, cache: Cache) -> Built: ...

    # What those steps ask of the host.

    def foresee(self, spec: Spec) -> tuple[Sequence[object], BuildRequest]:
        """Return the items that the kernel is likely to link, and how they would be compiled."""

    def read(self, item: object) -> Input: ...

    def stock_errors(self) -> AbstractContextManager[None]:
        """Make numba_lto's errors also instances of what the host raises in their place."""

    def may_wait(self) -> bool:
        """Return False if another thread's build may need something that this thread holds."""

    # For building ahead of a launch.

    @property
    def carrier(self) -> "Carrier":
        """Return what is needed to send its kernels to another process."""

    def warm_up(self) -> None:
        """Prepare for a proof, since a kernel has been decorated."""

    def load_front_end(self) -> None:
        """Import and register all that the first run of the front end would."""

    def versions(self, *, is_portable: bool = False) -> Mapping[str, str]:
        """Return those of the packages that a source-tier entry or a portable one depends on."""

    def argument_types(self, kernel: Dispatcher, signature: object) -> ArgTypes:
        """Take a signature in any of the host's forms, or example arguments."""

    def types_to_json(self, argtypes: ArgTypes) -> list[object]: ...

    def types_from_json(self, described: Iterable[object]) -> ArgTypes: ...

    def current_capability(self) -> tuple[int, int] | None:
        """Return the compute capability of the current GPU, or None if there is none."""

    def current_device(self) -> int: ...

    def compile_on(self, device: int, kernel: Dispatcher, argtypes: ArgTypes) -> None:
        """Build the kernel and load it, as its first launch would."""

    def count_build(self, spec: Spec, *, is_hit: bool) -> None:
        """Have the dispatcher's own statistics count a build that did not go through it."""


SomeHost = Host[KernelSpec, Lowered]


class Wanted(NamedTuple):
    """A kernel that the program needs or may need, with its signature and target."""

    host: SomeHost
    kernel: Dispatcher
    argtypes: ArgTypes
    arch: Arch
