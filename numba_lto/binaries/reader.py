"""Read any linker input, through archives, objects and fatbins."""

import dataclasses

from . import archive, elf, fatbin, ltoir, ptx
from .model import Code, Contents, Kind, Symbol, Unit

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
    return _read_archive(data) if kind_of(data) is Kind.ARCHIVE else _read_member(data)


def _read_member(data: bytes) -> Contents:
    kind = kind_of(data)
    if kind is Kind.FATBIN:
        units, understood = fatbin.read(memoryview(data))
        return Contents(kind, tuple(units), understood=understood)
    if kind is Kind.OBJECT and elf.is_readable(data):
        return _read_object(data)
    if code := _read_image(data):
        return Contents(kind, (Unit((code,)),))
    return Contents(kind, understood=False)


def _read_image(data: bytes) -> Code | None:
    kind = kind_of(data)
    if kind is Kind.LTOIR:
        return ltoir.read(data)
    if kind is Kind.CUBIN and elf.is_readable(data):
        return elf.read_cubin(data)
    return ptx.read(data) if kind is Kind.PTX else None


def _read_object(data: bytes) -> Contents:
    units: list[Unit] = []
    understood = True
    for name, section in {section.name: section for section in elf.sections(data)}.items():
        if name in _FATBIN_SECTIONS:
            found, whole = fatbin.read(section.data, relocatable=_FATBIN_SECTIONS[name])
            units += found
            understood &= whole
    return Contents(Kind.OBJECT, tuple(units), understood=understood)


def _read_archive(data: bytes) -> Contents:
    units: list[Unit] = []
    names = []
    understood = True
    for member in archive.members(data):
        contents = _read_member(member.data)
        names.append(member.name)
        units += [Unit(unit.codes, member.name) for unit in contents.units]
        understood &= contents.understood
    return Contents(Kind.ARCHIVE, tuple(units), tuple(names), understood)


def examine(code: Code) -> Code:
    """Add what only the unpacked image tells. Raises `Malformed`."""
    image = code.image()
    inner = _read_image(image) if image else None
    if inner is None or inner.kind is not code.kind:
        return code
    return dataclasses.replace(
        inner,
        arch=code.arch,
        toolkit=inner.toolkit or code.toolkit,
        relocatable=code.relocatable and inner.relocatable,
    )


def defined_symbols(code: Code) -> list[Symbol] | None:
    """Return the externally visible functions and variables, or None where they cannot be read."""
    image = None if code.kind is Kind.LTOIR else code.image()
    if image is None:
        return None
    if code.kind is Kind.PTX:
        return ptx.defined_symbols(image)
    return elf.defined_symbols(image) if kind_of(image) is Kind.CUBIN else None
