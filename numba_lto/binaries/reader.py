"""Read any linker input, through archives, objects and fatbins."""

import dataclasses

from . import archive, elf, fatbin, ltoir, ptx
from .model import (
    NESTING_LIMIT,
    SIZE_LIMIT,
    Code,
    Contents,
    Kind,
    Symbol,
    Unit,
    too_deep,
    too_large,
)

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
    if kind is Kind.ARCHIVE:
        return _read_archive(data, depth + 1)
    if kind is Kind.FATBIN:
        units, understood = fatbin.read(memoryview(data))
        return Contents(kind, tuple(units), (), understood, is_linked_whole=len(units) < 2)
    if kind is Kind.OBJECT and elf.is_readable(data):
        return _read_object(data)
    if code := _read_image(data):
        return Contents(kind, (Unit((code,), data=data),))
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
    understood = whole = True
    for name, section in {section.name: section for section in elf.sections(data)}.items():
        if name in _FATBIN_SECTIONS:
            found, all_known = fatbin.read(section.data, relocatable=_FATBIN_SECTIONS[name])
            units += found
            understood &= all_known
            whole &= len(found) < 2 or not _FATBIN_SECTIONS[name]
    return Contents(Kind.OBJECT, tuple(units), (), understood, whole)


def _read_archive(data: bytes, depth: int) -> Contents:
    if depth > NESTING_LIMIT:
        raise too_deep()
    units: list[Unit] = []
    names = []
    understood = whole = True
    for member in archive.members(data):
        contents = _read(member.data, depth)
        names.append(member.name)
        units += [
            Unit(unit.codes, unit.member or member.name, unit.data) for unit in contents.units
        ]
        understood &= contents.understood
        whole &= contents.is_linked_whole and contents.kind is Kind.OBJECT and not member.is_bsd
    return Contents(Kind.ARCHIVE, tuple(units), tuple(names), understood, whole)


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
