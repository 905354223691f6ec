"""Cubins, and the sections of host objects and libraries. All are 64-bit little-endian ELF."""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from .model import Arch, Code, Kind, Symbol, Version, cut_short
from .shapes import VOID, Class, Prototype, Shape

MAGIC = b"\x7fELF"
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQII16x")
_SYMBOL, _RELOCATION, _PROTOTYPE_ENTRY = "<IBBH16x", "<Q4xI8x", "<II"
_MACHINE_CUDA = 190
_RELOCATABLE = 1
_NULL, _SYMTAB, _STRTAB, _RELA, _NOBITS, _DYNSYM = 0, 2, 3, 4, 8, 11
_FIRST_VENDOR_TYPE = 0x60000000
_FUNCTION_OR_VARIABLE = (1, 2, 13)
_GLOBAL, _WEAK = 1, 2
_VISIBLE = (_GLOBAL, _WEAK)
_KERNEL = 0x10
_LONGEST_NAME = 8192
# The result, then each parameter: void, 32 bits, 64 bits, or a struct of so many bytes.
_PROTOTYPE = re.compile(r"#(?:[vil]|b[1-9]\d{0,8})+")
_SCALARS = {"v": VOID, "i": Shape(Class.SCALAR, 4), "l": Shape(Class.SCALAR, 8)}


class Section(NamedTuple):
    name: str
    type: int
    link: int
    data: memoryview


class SymbolEntry(NamedTuple):
    name: str
    binding: int
    type: int
    is_kernel: bool
    section: int
    """Zero if it is only referred to."""


def is_cubin(data: bytes) -> bool:
    return int.from_bytes(data[0x12:0x14], "little") == _MACHINE_CUDA


def is_readable(data: bytes) -> bool:
    return data[4:6] not in (b"\x01\x01", b"\x01\x02", b"\x02\x02")


def _string(table: bytes, offset: int) -> str:
    end = table.find(b"\0", offset, offset + _LONGEST_NAME)
    return table[offset:end].decode(errors="replace") if end >= 0 else ""


def sections(data: bytes) -> list[Section]:
    if len(data) < _HEADER.size:
        raise cut_short("its ELF header is incomplete")
    *_, programs_at, table_at, _, _, program_size, programs, size, count, names_index = (
        _HEADER.unpack_from(data)
    )
    if size < _SECTION.size or not 0 < table_at <= len(data) - size:
        raise cut_short("its ELF section table is missing")
    # Past 65,279 sections, the count and the index move into the first section header.
    *_, first_size, first_link, _ = _SECTION.unpack_from(data, table_at)
    count = count or first_size
    names_index = first_link if names_index == 0xFFFF else names_index
    if table_at + count * size > len(data) or programs_at + programs * program_size > len(data):
        raise cut_short("an ELF header table ends past the end of the file")
    headers = [_SECTION.unpack_from(data, table_at + index * size) for index in range(count)]
    if names_index >= count or headers[names_index][1] != _STRTAB:
        raise cut_short("its ELF section names are missing")
    if count > 1 and (headers[-1][1] == _NULL or headers[-1][4] == 0):
        raise cut_short("its ELF section table ends in zeros")

    def contents(header: tuple[int, ...]) -> memoryview:
        _, kind, _, _, offset, length, _, _ = header
        # Some of NVIDIA's own section types have a size but no bytes, as NOBITS does.
        fits = offset + length <= len(data)
        if not fits and kind not in (_NULL, _NOBITS) and kind < _FIRST_VENDOR_TYPE:
            raise cut_short("an ELF section ends past the end of the file")
        return memoryview(data)[offset : offset + length]

    names = bytes(contents(headers[names_index]))
    return [Section(_string(names, h[0]), h[1], h[6], contents(h)) for h in headers]


def by_name(found: list[Section]) -> dict[str, memoryview]:
    return {section.name: section.data for section in found}


def rows(form: str, table: memoryview | bytes) -> Iterator[tuple[Any, ...]]:
    """Unpack the whole entries of a table."""
    return struct.iter_unpack(form, table[: len(table) - len(table) % struct.calcsize(form)])


def read_cubin(data: bytes) -> Code:
    found = by_name(sections(data))
    _, file_type, _, version, _, _, _, flags, *_ = _HEADER.unpack_from(data)
    arch = toolkit = None
    if data[7:9] == b"\x33\x07":
        arch = Arch(flags & 0xFF, "a" if flags & 0x800 else "")
        toolkit = Version(*divmod(version, 10)) if 50 <= version < 1000 else None
    elif data[7:9] == b"\x41\x08":
        specific = flags & 8 or bytes(found.get(".nv.compat", b""))[:3] == b"\x02\x09\x01"
        arch = Arch(flags >> 8 & 0xFF, "a" if specific else "")
        note = bytes(found.get(".note.nv.tkinfo", b""))
        if release := re.search(rb"release (\d{1,3})\.(\d{1,3})", note):
            toolkit = Version(int(release[1]), int(release[2]))
    return Code(
        Kind.CUBIN,
        arch,
        toolkit,
        exact=toolkit is not None,
        relocatable=file_type == _RELOCATABLE,
        image=lambda: data,
    )


def _symbol_table(found: list[Section], kind: int = _SYMTAB) -> tuple[memoryview | bytes, bytes]:
    """Return the symbol table and its strings."""
    table = next((each for each in found if each.type == kind and each.link < len(found)), None)
    return (table.data, bytes(found[table.link].data)) if table else (b"", b"")


def symbols(found: list[Section], kind: int = _SYMTAB) -> list[SymbolEntry]:
    """Read the symbol table. Other sections refer to a symbol by its index in this list."""
    table, strings = _symbol_table(found, kind)
    return [
        SymbolEntry(_string(strings, name), info >> 4, info & 0xF, bool(flags & _KERNEL), section)
        for name, info, flags, section in rows(_SYMBOL, table)
    ]


def imports(data: bytes) -> list[tuple[str, int]]:
    """Name the symbols that a shared library uses, each with the offset that gets its address."""
    table = symbols(found := sections(data), _DYNSYM)
    tables = (rows(_RELOCATION, section.data) for section in found if section.type == _RELA)
    return [(table[index].name, offset) for each in tables for offset, index in each if index]


def defined_symbols(data: bytes) -> list[Symbol]:
    return [
        Symbol(entry.name, weak=entry.binding == _WEAK)
        for entry in symbols(sections(data))
        if entry.section and entry.type in _FUNCTION_OR_VARIABLE and entry.binding in _VISIBLE
    ]


def prototypes(data: bytes) -> tuple[dict[str, Prototype], dict[str, Prototype]]:
    """Return the functions that a cubin defines, and those that it only calls."""
    found = sections(data)
    defined: dict[str, Prototype] = {}
    called: dict[str, Prototype] = {}
    table, (_, strings) = symbols(found), _symbol_table(found)
    for index, offset in rows(_PROTOTYPE_ENTRY, by_name(found).get(".nv.prototype", b"")):
        codes = _string(strings, offset)
        if _PROTOTYPE.fullmatch(codes) and index < len(table) and table[index].binding in _VISIBLE:
            result, *parameters = (
                _SCALARS.get(code) or Shape(Class.STRUCT, int(code[1:]))
                for code in re.findall(r"[a-z]\d*", codes)
            )
            side = defined if table[index].section else called
            side[table[index].name] = Prototype(result, tuple(parameters))
    return defined, called
