"""Give Numba's LLVM IR the same text in every process.

Its names carry counters, addresses and hashes. They are replaced one to one, which keeps the
meaning. String constants and the names of external symbols are left alone.
"""

import re
from collections.abc import Callable, Iterable, Sequence

_DEFINITION = re.compile(r'^define [^@\n]*@"([^"]*)"|^@"([^"]*)" = (?!extern)', re.MULTILINE)
# External, but every such name means the start of dynamic shared memory.
_DYNAMIC_SHARED = re.compile(r'^@"(_cudapy_smem_\d+)" = external addrspace\(3\)', re.MULTILINE)
_SHARED_MEMORY = re.compile(r"_cudapy_smem_\d+")
_NUMBERED_CONSTANT = re.compile(r"(\.bytes\.|\.const\.pickle\w+\.)(-?\d+)")
_UNIQUE_ID = re.compile(r"B(\d)v(\d+)(?=B\d|E)")
_RECORD_CODE = re.compile(r"(?<=6RecordILi)\d+(?=E)")
_ADDRESS = re.compile(r"(?<=_20at_200x)[0-9a-fA-F]+(?=_3e)")
BLOCK_LABEL = re.compile(r"^([^\s:]+):$", re.MULTILINE)
_DEBUG_ID = re.compile(r"(?<=^discriminator-)\d+$|^\d+$")
_INLINED_VARIABLE = re.compile(r"(?<=_v)\d+(?=_)")
_DEBUG_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-fA-F]+")
_OUR_LOCAL = re.compile(r"\.l\d+")


def _numbering() -> Callable[[str], str]:
    numbers: dict[str, str] = {}
    return lambda old: numbers.setdefault(old, str(len(numbers) + 1))


def canonicalize(modules: Sequence[str], entry_name: str) -> tuple[list[str], str]:
    """Return the modules in a fixed order and the entry's new name. The kernel's comes first."""
    texts = [re.sub(r"\A; ModuleID = .*\n", "", module) for module in modules]
    split = {text: text.split('"') for text in texts}  # llvmlite escapes quotes inside strings
    definitions = {text: [a or b for a, b in _DEFINITION.findall(text)] for text in split}
    ordered = _in_call_order(split, definitions)
    defined = [n for text in ordered for n in definitions[text] + _DYNAMIC_SHARED.findall(text)]
    symbols = _new_symbols(
        [entry_name, *defined],
        {name for pieces in split.values() for name in _symbols_used(pieces)},
    )
    debug_number = _numbering()
    renamed = [_rename(split[text], symbols, debug_number) for text in ordered]
    return renamed, symbols[entry_name]


def _symbols_used(pieces: list[str]) -> list[str]:
    return [pieces[i] for i in range(1, len(pieces), 2) if pieces[i - 1].endswith("@")]


def _in_call_order(split: dict[str, list[str]], definitions: dict[str, list[str]]) -> list[str]:
    kernel, *others = split
    others.sort(key=lambda text: re.sub(r"\d+", "", text))
    homes = {name: text for text in reversed(others) for name in definitions[text]}
    ordered = [kernel]
    for text in ordered:
        own = set(definitions[text])
        for name in _symbols_used(split[text]):
            if name in homes and name not in own and homes[name] not in ordered:
                ordered.append(homes[name])
    return ordered + [text for text in others if text not in ordered]


def _new_symbols(defined: Iterable[str], used: set[str]) -> dict[str, str]:
    unique_id, record, address, shared, constant = (_numbering() for _ in range(5))

    def abi_tag(match: re.Match[str]) -> str:
        if int(match[1]) != len(match[2]) + 1:
            return match[0]
        tag = f"v{unique_id(match[2])}"
        return f"B{len(tag)}{tag}"

    def candidate(name: str) -> str:
        if _SHARED_MEMORY.fullmatch(name):
            return f"_cudapy_smem_{shared(name)}"
        if match := _NUMBERED_CONSTANT.match(name):
            return match[1] + constant(match[2]) + name[match.end() :]
        if name.startswith("_Z") and _UNIQUE_ID.search(name):
            name = _RECORD_CODE.sub(lambda m: record(m[0]), _UNIQUE_ID.sub(abi_tag, name))
            return _ADDRESS.sub(lambda m: address(m[0]).zfill(len(m[0])), name)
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


def _rename(pieces: list[str], symbols: dict[str, str], debug_number: Callable[[str], str]) -> str:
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
                    result[index] = BLOCK_LABEL.sub(lambda m: f"{local(m[1])}:", body) + end + rest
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
        elif code.endswith(("identifier: ", " name: ", "(name: ")):
            for pattern in _DEBUG_ID, _INLINED_VARIABLE, _DEBUG_ADDRESS:
                string = pattern.sub(lambda m: debug_number(m[0]), string)
            result[index + 1] = string
    return '"'.join(result)
