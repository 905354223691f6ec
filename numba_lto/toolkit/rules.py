"""What may link with what. These rules refuse only what no release is known to take."""

from ..binaries import reader
from ..binaries.model import Arch, Code, Kind, Unit, Version

_RENAMED = {101: 110}  # CUDA 13 renamed sm_101
_PREFERENCE = (Kind.LTOIR, Kind.CUBIN, Kind.PTX)


def fits(code: Code, target: Arch) -> bool:
    if code.arch is None:
        return True
    built, wanted = (_RENAMED.get(n, n) for n in (code.arch.number, target.number))
    # Only a fatbin's entry binds LTO-IR to the target that its suffix names.
    suffix = "" if code.kind is Kind.LTOIR and not code.in_fatbin else code.arch.suffix
    if suffix == "a":
        return built == wanted and target.suffix != "f"
    if suffix == "f" or code.kind is Kind.CUBIN:
        return built // 10 == wanted // 10 and built <= wanted
    return built <= wanted or code.arch.number <= target.number


def needs_suffix(code: Code, target: Arch) -> bool:
    """Tell whether its target is more specific than the link's, which only some releases take."""
    suffix = code.arch.suffix if code.arch else ""
    return suffix not in ("", target.suffix) and target.suffix != "a"


def chosen_code(unit: Unit, target: Arch) -> Code | None:
    """Return the image that the linker takes from a unit, unpacked. Raises `Malformed`."""

    def rank(code: Code) -> tuple[bool, int, int]:
        newest_first = -code.arch.number if code.arch else 0
        return needs_suffix(code, target), _PREFERENCE.index(code.kind), newest_first

    usable = [code for code in unit.codes if fits(code, target)]
    return reader.examine(min(usable, key=rank)) if usable else None


def needed_version(code: Code, unit: Unit) -> Version | None:
    """Return the oldest linker for `code`: its producer, or for PTX the first with its ISA."""
    if code.exact or code.kind is Kind.PTX:
        return code.toolkit
    # Compressed LTO-IR hides its producer, but the same compiler made the unit's other images.
    siblings = {other.kind: other for other in unit.codes if other.kind is not code.kind}
    known = [code.toolkit, *(reader.examine(other).toolkit for other in siblings.values())]
    return max(filter(None, known), default=None)
