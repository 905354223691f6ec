"""What a host tells the fingerprint about its own objects."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import NamedTuple, Protocol

from .library import Library
from .registrations import Foreign

FOLLOWS_RELEASES = "a default of the toolkit or of Numba"
"""The part of the environment that follows the releases which a portable key leaves out."""


class Jitted(NamedTuple):
    """A function that the host compiles for the device, as its dispatcher holds it."""

    function: object
    reads: Mapping[str, object]
    """All else that the front end reads from the dispatcher, by a name such as "options"."""
    has_line_tables: bool
    runs_on_the_cpu: bool = False


class Rules(Protocol):
    """Each method returns None for a value of another kind, and may raise `Unprovable`."""

    library: Library

    def environment(self) -> Mapping[str, str]:
        """The parts of a key that no kernel decides: settings, and the identity of packages."""

    def is_dispatcher(self, value: object) -> bool: ...

    def jitted(self, dispatcher: object, *, is_root: bool) -> Jitted: ...

    def extern(self, value: object) -> tuple[object, object] | None:
        """For a declared function: what a hit needs to link it, and what lowering reads of it."""

    def contents(self, value: object) -> object | None:
        """For one of the host's types, or another of its objects: the data that it stands for."""

    def live_types(self) -> Sequence[object]:
        """The types that exist in this process, in an order that is the same in every one."""

    def is_pure(self, name: str) -> bool:
        """Whether an extension may call the library's function or class of this name."""

    def registrations(self) -> Sequence[Foreign]: ...

    def replacements(self) -> Mapping[str, object]: ...

    def is_extended(self, function: object) -> bool:
        """Whether a foreign registration says what a call of it does."""

    def is_template(self, cls: type) -> bool: ...

    def members(self, cls: type, namespace: Mapping[str, object]) -> Mapping[str, object]:
        """Of a class or one of its objects, without the host's notes on what it has compiled."""

    def device_code(self, function: FunctionType) -> object | None:
        """For the host's wrapper from ``register_jitable``: the function that is compiled."""

    def extension_type(self, value: object) -> object | None:
        """The type that a foreign ``typeof`` gives to the value."""

    def compilers(self, dispatcher: object) -> Sequence[object]:
        """The dispatcher, and any that the host has made to compile its function."""
