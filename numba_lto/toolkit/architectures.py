"""The architecture to build for, from a GPU or from what the user asked."""

from collections.abc import Iterable, Sequence

from ..binaries.model import Arch
from ..errors import SettingError
from . import libraries

Capability = Sequence[int | str]
"""As hosts give it: (9, 0), or with a suffix, (9, 0, "a")."""


def from_tuple(cc: Capability) -> Arch:
    return Arch(int(cc[0]) * 10 + int(cc[1]), str(cc[2]) if len(cc) > 2 else "")


def of_device(capability: Capability) -> Arch:
    return from_tuple(capability).specific


def requested(arch: object, bundled: Iterable[str] = ()) -> Arch:
    """Return the target that a launch on a GPU of this architecture would have.

    NVRTC is not asked about one that runs code for the architectures `bundled`.
    """
    text = "".join(map(str, arch)) if isinstance(arch, tuple | list) else str(arch)
    parsed = Arch.parse(text.strip().lower())
    if parsed and any(other and other.runs_on(parsed) for other in map(Arch.parse, bundled)):
        return parsed.specific
    supported = libraries.supported_architectures()
    if parsed is None or parsed.number not in supported or (parsed.suffix and parsed.number < 90):
        raise SettingError(
            f"arch={arch!r} is not an architecture that NVRTC {libraries.nvrtc_version()} "
            f"supports. Use one of {', '.join(f'sm_{number}' for number in supported)}."
        )
    return parsed.specific
