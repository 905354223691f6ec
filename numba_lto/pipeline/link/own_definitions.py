"""Let each header's unit run its own inline functions and templates.

The linker keeps one definition for a name, also where two inputs define it differently. A unit
with such a clash is linked as PTX, in which its definitions can be made private.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence

from ...binaries import ptx
from ...binaries.model import Kind
from ...toolkit.libraries import Backend
from ..request import Input, Target
from . import stubs

_ITEM = re.compile(r"(?m)^(?=\.(?:visible|weak|extern|func|global|const|file|section)\b|\.shared )")
_DEFINITION = re.compile(
    r"(?:\.visible |\.weak )?(?:\.func\s*(?:\([^()]*\))?\s*([\w$]+)(?=[^;]*\{)"
    r"|\.(?:global|const|shared) [^\n]*? ([\w$]+)(?=\[| =|;))(.*)",
    re.DOTALL,
)
_UNNAMED = "$", "__const", "__unnamed"
_NOISE = re.compile(r"\.loc\b.*|(?<=\$L__BB)\d+|(?<=\$L__tmp)\d+|(?<=_depot)\d+|(?<=prototype_)\d+")


def _definitions(code: bytes) -> dict[str, list[str]]:
    """Return the words of each function and variable, without what depends on its position."""
    text = _NOISE.sub("", ptx.without_comments(code.rstrip(b"\0")))
    items = filter(None, map(_DEFINITION.match, _ITEM.split(text)))
    return {item[1] or item[2]: re.findall(r"[\w$]+|\S", item[3]) for item in items}


def _meaning(definitions: dict[str, list[str]], name: str) -> list[str]:
    """Return a definition with all that it uses. Private names differ, so each goes by a number."""
    numbers, reached = {name: "0"}, [name]
    for each in reached:
        for word in definitions[each]:
            if word in definitions and word not in numbers:
                numbers[word] = str(len(reached))
                reached.append(word)
    words = (word for each in reached for word in definitions[each])
    return [numbers.get(word) or word.rpartition("_param_")[2] for word in words]


def separated(
    inputs: Sequence[Input], target: Target, backend: Backend, as_ptx: Callable[[Input], Input]
) -> list[Input]:
    """Return the inputs, with private definitions in each unit that has a clash."""
    found = list(inputs)
    sources = [item for item in inputs if item.source and not item.builtin]

    @functools.cache
    def read(item: Input, names: tuple[str, ...]) -> dict[str, list[str]]:
        if item.kind is Kind.PTX:
            return _definitions(item.data)
        return _definitions(stubs.read(item, names, target, backend).output or b"")

    for unit in list(sources):
        assert unit.source
        # LTO-IR wins over PTX, so only more LTO-IR can replace its definitions.
        others = [s for s in sources if s is not unit and s.kind in (unit.kind, Kind.LTOIR)]
        if not (unit.source.wrappers and others):
            continue
        own = read(unit, unit.source.wrappers)
        functions = tuple(name for name in own if name.startswith("_Z"))
        clashes = set()
        for other in others:
            assert other.source
            theirs = read(other, other.source.wrappers or functions) if own else {}
            both = (name for name in own.keys() & theirs.keys() if not name.startswith(_UNNAMED))
            clashes |= {name for name in both if _meaning(own, name) != _meaning(theirs, name)}
        if clashes:
            code = unit if unit.kind is Kind.PTX else as_ptx(unit.source)
            names = "|".join(map(re.escape, sorted(clashes)))
            weak = rf"\.weak\s+(?=\.func\b|\.(?:global|const|shared) .*? (?:{names})[\[ ;])"
            private = re.sub(weak.encode(), b"", code.data)
            found[found.index(unit)] = dataclasses.replace(code, data=private)
            sources.remove(unit)
    return found
