"""Why the linker finds no definition in a prebuilt input that seems to have one."""

from ...binaries import reader
from ...binaries.model import Arch, Code, Kind, Malformed
from ...toolkit import rules
from ..request import Declaration
from . import checks, prototypes
from .checks import Checked

_MANGLED_TYPES = {"char": "c", "short": "s", "int": "i", "long long": "x", "float": "f"}
_MANGLED_TYPES |= {"double": "d", "bool": "b", "void": "v"}


def only_for_other_gpus(item: Checked, name: str, target: Arch) -> str | None:
    unreadable = None
    for unit in item.contents.units:
        codes = [code for code in unit.codes if code.relocatable]
        if not codes or any(rules.fits(code, target) for code in codes):
            continue
        cause = checks.wrong_architecture(item.input, codes, target, unit.member or "")
        readable = next((code for code in codes if code.kind is not Kind.LTOIR), codes[0])
        try:
            symbols = reader.defined_symbols(readable)
        except Malformed:
            symbols = None
        if symbols is None:
            unreadable = unreadable or cause
        elif name in (symbol.name for symbol in symbols):
            return cause
    return unreadable


def lacks_rdc(item: Checked) -> str | None:
    finished = [unit for unit in item.contents.units if not all(map(_is_relocatable, unit.codes))]
    if not finished:
        return None
    members = ", ".join(sorted({unit.member for unit in finished if unit.member}))
    return (
        f"{item.input.label}{members and f' ({members})'} was built without -rdc, so the linker "
        "takes nothing from it. Rebuild it with `nvcc -rdc=true` (or -dc)."
    )


def _is_relocatable(code: Code) -> bool:
    try:
        return reader.examine(code).relocatable
    except Malformed:
        return True


def mangle(declaration: Declaration) -> str:
    """Return the C++ name of the expected prototype, for plain types and their pointers."""
    pointers: list[str] = []
    encoded = ""
    for cxx in prototypes.parameter_types(declaration) or ["void"]:
        code = "P" * cxx.count("*") + _MANGLED_TYPES.get(cxx.rstrip("*"), "v")
        if code in pointers:
            code = f"S{pointers.index(code) - 1 if pointers.index(code) else ''}_"
        elif code.startswith("P"):
            pointers.append(code)
        encoded += code
    return f"_Z{len(declaration.name)}{declaration.name}{encoded}"
