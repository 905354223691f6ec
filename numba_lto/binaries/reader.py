"""Read any linker input, through archives, objects and fatbins."""

from dataclasses import replace

from . import archive, elf, fatbin, ltoir, ptx
from .model import SIZE_LIMIT, Code, Contents, Kind, Symbol, Unit, too_large

_FATBIN_SECTIONS = {"__nv_relfatbin": True, ".nv_fatbin": False}


def kind_of(data: bytes) -> Kind | None:
    if data.startswith(ltoir.MAGIC):
        return Kind.LTOIR
    if data.startswith(fatbin.MAGIC):
        return Kind.FATBIN
    if data.startswith(elf.MAGIC):
        return Kind.CUBIN if elf.is_cubin(data) else Kind.OBJECT
    if data.startswith((archive.MAGIC, archive.THIN_MAGIC)):
        return Kind.ARCHIVE
    return Kind.PTX if ptx.is_ptx(data) else None


def read(data: bytes) -> Contents:
    """Read the headers, unpacking nothing. Raises `Malformed`."""
    contents = _read(data, 0)
    if sum(code.size for code in contents.codes) > SIZE_LIMIT:
        raise too_large()
    return contents


def _read(data: bytes, depth: int) -> Contents:
    kind = kind_of(data)
    if code := _read_image(data):
        return Contents(kind, (Unit((code,), data=data),))
    if kind is Kind.FATBIN:
        return fatbin.read(memoryview(data), relocatable=True)
    parts, names = [], []
    if kind is Kind.OBJECT and elf.is_readable(data):
        for name, section in elf.by_name(elf.sections(data)).items():
            if name in _FATBIN_SECTIONS:
                parts.append(fatbin.read(section, relocatable=_FATBIN_SECTIONS[name]))
    elif kind is Kind.ARCHIVE:
        for member in archive.members(data, depth):
            part = _read(member.data, depth + 1)
            units = tuple(replace(unit, member=unit.member or member.name) for unit in part.units)
            is_taken = part.is_linked_whole and part.kind is Kind.OBJECT and not member.is_bsd
            parts.append(replace(part, units=units, is_linked_whole=is_taken))
            names.append(member.name)
    else:
        return Contents(kind, understood=False)
    units = tuple(unit for part in parts for unit in part.units)
    understood, is_whole = all(p.understood for p in parts), all(p.is_linked_whole for p in parts)
    return Contents(kind, units, tuple(names), understood, is_whole)


def _read_image(data: bytes) -> Code | None:
    kind = kind_of(data)
    if kind is Kind.LTOIR:
        return ltoir.read(data)
    if kind is Kind.CUBIN and elf.is_readable(data):
        return elf.read_cubin(data)
    return ptx.read(data) if kind is Kind.PTX else None


def examine(code: Code) -> Code:
    """Add what only the unpacked image tells. Raises `Malformed`."""
    image = code.image()
    inner = _read_image(image) if image else None
    if inner is None or inner.kind is not code.kind:
        return code
    return replace(
        inner,
        arch=code.arch,
        toolkit=inner.toolkit or code.toolkit,
        relocatable=code.relocatable and inner.relocatable,
        in_fatbin=code.in_fatbin,
        arithmetic=code.arithmetic,
    )


def defined_symbols(code: Code) -> list[Symbol] | None:
    """Return the externally visible functions and variables, or None where they cannot be read."""
    image = None if code.kind is Kind.LTOIR else code.image()
    if image is None:
        return None
    if code.kind is Kind.PTX:
        return ptx.defined_symbols(image)
    return elf.defined_symbols(image) if kind_of(image) is Kind.CUBIN else None
