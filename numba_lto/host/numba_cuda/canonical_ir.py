"""Give Numba's LLVM IR the same text in every process.

Its names carry counters, addresses and hashes. They are replaced one to one, which keeps the
meaning. String constants, the names of external symbols and all that the user named are left alone.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from ...cache import keys
from ..numba_core import counters

_DEFINITION = re.compile(r'^define [^@\n]*@"([^"]*)"|^@"([^"]*)" = (?!extern)', re.MULTILINE)
# External, but every such name means the start of dynamic shared memory.
_DYNAMIC_SHARED = re.compile(r'^@"(_cudapy_smem_\d+)" = external addrspace\(3\)', re.MULTILINE)
_SHARED_MEMORY = re.compile(r"_cudapy_smem_\d+")
_NUMBERED_CONSTANT = re.compile(r"(\.bytes\.|\.const\.pickle\w+\.)(-?\d+)")
_LENGTH = re.compile(r"\d+")
_UNIQUE_ID = re.compile(r"B(\d)v(\d+)")
_ADDRESS = re.compile(r"(?<=_20at_200x)[0-9a-fA-F]{6,}(?=_3e)")
_BLOCK_LABEL = re.compile(r"^([^\s:]+):$", re.MULTILINE)
_DEBUG_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-fA-F]{6,}(?=>)")
_DEBUG_NAMES = ("identifier: ", " name: ", "(name: ")
_OUR_LOCAL = re.compile(r"\.l\d+")
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


def for_export(
    modules: Sequence[str], entry_name: str, keeps_entry_name: bool
) -> tuple[list[str], str]:
    """Return canonical IR that can be linked with other such IR.

    Linkers merge functions of one name, so each name has a digest of all the code.
    """
    plain, _ = canonicalize(modules, entry_name)
    prefix = str(int(keys.digest(*plain)[:16], 16))
    texts, new_name = canonicalize(modules, entry_name, prefix)
    if keeps_entry_name:
        return [text.replace(new_name, entry_name) for text in texts], entry_name
    return texts, new_name


def canonicalize(
    modules: Sequence[str], entry_name: str, prefix: str = ""
) -> tuple[list[str], str]:
    """Return the modules in a fixed order and the entry's new name. The kernel's comes first."""
    texts = [re.sub(r"\A; ModuleID = .*\n", "", module) for module in modules]
    split = {text: text.split('"') for text in texts}  # llvmlite escapes quotes inside strings
    definitions = {text: [a or b for a, b in _DEFINITION.findall(text)] for text in split}
    ordered = _in_call_order(split, definitions)
    defined = [n for text in ordered for n in definitions[text] + _DYNAMIC_SHARED.findall(text)]
    symbols = _new_symbols(
        [entry_name, *defined],
        {name for pieces in split.values() for name in _symbols_used(pieces)},
        prefix,
    )
    debug_number = counters.numbering()
    for text in ordered:
        _rename_debug_information(split[text], debug_number)
    return [_rename(split[text], symbols) for text in ordered], symbols[entry_name]


def _symbols_used(pieces: list[str]) -> list[str]:
    return [pieces[i] for i in range(1, len(pieces), 2) if pieces[i - 1].endswith("@")]


def _in_call_order(split: dict[str, list[str]], definitions: dict[str, list[str]]) -> list[str]:
    kernel, *others = split
    others.sort(key=lambda text: text.translate(_WITHOUT_DIGITS))
    homes = {name: text for text in reversed(others) for name in definitions[text]}
    ordered = [kernel]
    for text in ordered:
        own = set(definitions[text])
        for name in _symbols_used(split[text]):
            if name in homes and name not in own and homes[name] not in ordered:
                ordered.append(homes[name])
    return ordered + [text for text in others if text not in ordered]


def _new_symbols(defined: Iterable[str], used: set[str], prefix: str) -> dict[str, str]:
    unique_id, shared, constant = (counters.numbering(prefix) for _ in range(3))
    record, address = counters.numbering(), counters.numbering()

    def candidate(name: str) -> str:
        if _SHARED_MEMORY.fullmatch(name):
            return f"_cudapy_smem_{shared(name)}"
        if match := _NUMBERED_CONSTANT.match(name):
            return match[1] + constant(match[2]) + name[match.end() :]
        qualified, rest = _split_mangled(name)
        tag = _UNIQUE_ID.match(rest) if name.startswith("_Z") else None
        if tag and int(tag[1]) == len(tag[2]) + 1:
            new = f"v{unique_id(tag[2])}"
            rest = counters.RECORD_CODE.sub(lambda m: record(m[0]), rest[tag.end() :])
            rest = _ADDRESS.sub(lambda m: address(m[0]).zfill(len(m[0])), rest)
            return f"{qualified}B{len(new)}{new}{rest}"
        return name

    candidates = {name: candidate(name) for name in dict.fromkeys(defined)}
    taken = (used - candidates.keys()) | {old for old, new in candidates.items() if old == new}
    for old, new in candidates.items():
        if new != old:
            while new in taken:
                new += "_"
            candidates[old] = new
            taken.add(new)
    return candidates


def _split_mangled(symbol: str) -> tuple[str, str]:
    """Split after the function's qualified name, each part of which follows its length."""
    end = len("_ZN" if symbol.startswith("_ZN") else "_Z")
    while length := _LENGTH.match(symbol, end):
        end = length.end() + int(length[0])
    return symbol[:end], symbol[end:]


def _rename_debug_information(pieces: list[str], number: Callable[[str], str]) -> None:
    fields = [i for i in range(1, len(pieces), 2) if pieces[i - 1].endswith(_DEBUG_NAMES)]
    # The variants of a union are identified by an address, which also names their tag.
    addresses = {pieces[i] for i in fields if pieces[i - 1].endswith("identifier: ")}
    addresses = set(filter(str.isdigit, addresses))
    for index in fields:
        name = pieces[index]
        if (address := name.removeprefix("discriminator-")) in addresses:
            name = name.replace(address, number(address))
        name = counters.renumbered_variable(name, number)
        pieces[index] = _DEBUG_ADDRESS.sub(lambda m: number(m[0]), name)


def _rename(pieces: list[str], symbols: dict[str, str]) -> str:
    result = list(pieces)
    types = {
        pieces[i] for i in range(1, len(pieces) - 1, 2) if pieces[i + 1].startswith(" = type ")
    }
    local_names: dict[str, str] = {}
    in_header = in_body = False

    def local(name: str) -> str:
        return local_names.get(name) or local_names.setdefault(name, f".l{len(local_names)}")

    for index in range(0, len(pieces), 2):
        code = pieces[index]
        if "\n" in code:
            if in_header and "\n{" in code:
                in_header, in_body = False, True
            if in_body:
                body, end, rest = code.partition("\n}")
                if ":" in body:
                    result[index] = _BLOCK_LABEL.sub(lambda m: f"{local(m[1])}:", body) + end + rest
                in_body = not end
            if not in_body and code.rpartition("\n")[2].startswith("define "):
                in_header = True
                local_names.clear()
        if index + 1 == len(pieces):
            break
        string = pieces[index + 1]
        if code.endswith("%") and string not in types:
            if in_body or (in_header and _OUR_LOCAL.fullmatch(string)):
                result[index + 1] = local(string)
            elif in_header:
                local_names[string] = string  # debuggers show the names of arguments
        elif code.endswith(("@", "linkageName: ")):
            result[index + 1] = symbols.get(string, string)
    return '"'.join(result)
