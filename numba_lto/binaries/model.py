"""What can be known about a linker input. None always means "cannot tell"."""

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from .arithmetic import Arithmetic

SIZE_LIMIT = 2 << 30
ENTRY_LIMIT = 512 << 20
"""For one compressed fatbin entry, which is unpacked and searched in the program itself."""


class Malformed(Exception):
    """The bytes prove that the input cannot be linked. The text follows the input's name."""

    def __init__(self, problem: str, advice: str = "Build it or copy it again.") -> None:
        super().__init__(problem)
        self.advice = advice


class Kind(enum.Enum):
    SOURCE = "CUDA C++"
    PTX = "PTX"
    CUBIN = "cubin"
    LTOIR = "LTO-IR"
    FATBIN = "fatbin"
    OBJECT = "object"
    ARCHIVE = "archive"


class Version(NamedTuple):
    major: int
    minor: int

    @classmethod
    def from_number(cls, number: int) -> "Version":
        """Parse a version as the driver and the runtime give it, such as 13020."""
        return cls(number // 1000, number % 1000 // 10)

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Arch(NamedTuple):
    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> "Arch | None":
        match = re.fullmatch(r"(?:sm_|compute_)?([0-9]{1,2})\.?([0-9])([af]?)", text)
        return cls(int(match[1] + match[2]), match[3]) if match else None

    @property
    def specific(self) -> "Arch":
        """Return the architecture-specific target if there is one, as numba-cuda uses."""
        return Arch(self.number, self.suffix or ("a" if self.number >= 90 else ""))

    def runs_on(self, gpu: "Arch") -> bool:
        """Tell whether a cubin for this architecture loads there, or on all of an `f` family."""
        if self.number == gpu.number:
            return (self.suffix, gpu.suffix) != ("a", "f")
        is_later = self.number // 10 == gpu.number // 10 and self.number < gpu.number
        # Tegra's GPUs take only their own cubins.
        return is_later and self.suffix != "a" and not {self.number, gpu.number} & {72, 87, 101}

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(self.number, 10)

    @property
    def virtual(self) -> str:
        return f"compute_{self.number}{self.suffix}"

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


class Symbol(NamedTuple):
    name: str
    weak: bool


@dataclass(frozen=True)
class Code:
    """Describes one PTX, cubin or LTO-IR image."""

    kind: Kind
    arch: Arch | None
    toolkit: Version | None = None
    """The oldest CUDA release that can have made it."""
    exact: bool = False
    """Whether `toolkit` is the very release."""
    ptx_isa: Version | None = None
    relocatable: bool = True
    in_fatbin: bool = False
    size: int = 0
    """What a fatbin entry unpacks to."""
    arithmetic: Arithmetic = frozenset()
    """The options that a fatbin records for its LTO-IR."""
    image: Callable[[], bytes | None] = field(default=lambda: None, compare=False, repr=False)
    """Returns the bytes, unpacking them if need be."""


@dataclass(frozen=True)
class Unit:
    """Describes one translation unit. The linker picks one of its images."""

    codes: tuple[Code, ...]
    member: str = ""
    data: bytes | memoryview = field(default=b"", compare=False, repr=False)
    """The unit as an input of its own."""


@dataclass(frozen=True)
class Contents:
    kind: Kind | None
    units: tuple[Unit, ...] = ()
    members: tuple[str, ...] = ()
    understood: bool = True
    """False if there may be device code beyond `units`."""
    is_linked_whole: bool = True
    """False if the linker, given the input as it is, skips some units without a word."""

    @property
    def codes(self) -> list[Code]:
        return [code for unit in self.units for code in unit.codes]


def cut_short(what: str) -> Malformed:
    return Malformed(f"is cut short or damaged: {what}")


def too_large(what: str = "is larger than 2 GiB, or unpacks to more than that") -> Malformed:
    return Malformed(what, "Split it, or build it for fewer architectures.")
