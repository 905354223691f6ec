"""Make the right definition win, where several inputs define one name.

nvJitLink keeps one without a word: that in LTO-IR, even if it is weak and the other is strong, and
any one of an inline function that two inputs define differently.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence

from ...binaries import ptx
from ...binaries.model import Kind
from ...cache.layers import Cache
from ..nvrtc_stage import to_ptx
from ..request import BuildRequest, Input
from . import checks, stubs
from .diagnosis import Diagnosis
from .prototypes import ltoir

_ITEM = re.compile(r"(?m)^(?=\.(?:visible|weak|extern|func|global|const|file|section)\b|\.shared )")
_DEFINITION = re.compile(
    r"(?:\.visible |\.weak )?(?:\.func\s*(?:\([^()]*\))?\s*([\w$]+)(?=[^;]*\{)"
    r"|\.(?:global|const|shared) [^\n]*? ([\w$]+)(?=\[| =|;))(.*)",
    re.DOTALL,
)
_UNNAMED = "$", "__const", "__unnamed"
_NOISE = re.compile(r"\.loc\b.*|(?<=\$L__BB)\d+|(?<=\$L__tmp)\d+|(?<=_depot)\d+|(?<=prototype_)\d+")


def with_strong_definitions(link: Diagnosis) -> list[checks.Checked]:
    """Return inputs in which each strong definition wins, or raise `LinkError` if there are two."""
    target = link.request.target
    strong = [(s.name, item.input.kind) for item in link.users for s in item.symbols if not s.weak]
    # An archive is meant to give way to other strong definitions.
    loose = {name for name, kind in strong if kind is not Kind.ARCHIVE}
    overridden = set()
    for item in link.users:
        if item.has_ltoir:
            for symbol in stubs.defined_in(item.input, (name for name, _ in strong), target):
                if symbol.weak:
                    overridden.add(symbol.name)
                elif symbol.name in loose:
                    raise link.duplicate(symbol.name, "")
    if not overridden:
        return list(link.checked)
    # LTO leaves a weak symbol that is in use to the final link. It would still inline an inline
    # function into the kernel, so a weak one that comes first takes its place.
    weak = [ltoir.as_call(each) for each in link.request.declarations if each.name in overridden]
    first = checks.check(stubs.weak_definitions(weak, target), target.arch, link.backend)
    last = checks.check(stubs.user_of(overridden, target), target.arch, link.backend)
    return [first, *link.checked, last]


def with_own_definitions(
    inputs: Sequence[Input], request: BuildRequest, cache: Cache
) -> list[Input]:
    """Let each header's unit run its own inline functions and templates.

    A unit with a clash is linked as PTX, in which its definitions can be made private.
    """
    found = list(inputs)
    sources = {item: item.source for item in inputs if item.source and not item.builtin}

    @functools.cache
    def read(item: Input, names: tuple[str, ...]) -> dict[str, list[str]]:
        if item.kind is Kind.PTX:
            return _definitions(item.data)
        return _definitions(stubs.read(item, names, request.target).output or b"")

    for unit, source in list(sources.items()):
        # LTO-IR wins over PTX, so only more LTO-IR can replace its definitions.
        others = [s for s in sources if s is not unit and s.kind in (unit.kind, Kind.LTOIR)]
        if not (source.wrappers and others and (own := read(unit, source.wrappers))):
            continue
        functions = tuple(name for name in own if name.startswith("_Z"))
        clashes = set()
        for other in others:
            theirs = read(other, sources[other].wrappers or functions)
            both = (name for name in own.keys() & theirs.keys() if not name.startswith(_UNNAMED))
            clashes |= {name for name in both if _meaning(own, name) != _meaning(theirs, name)}
        if clashes:
            code = unit if unit.kind is Kind.PTX else to_ptx(source, request, cache)
            names = "|".join(map(re.escape, sorted(clashes)))
            weak = rf"\.weak\s+(?=\.func\b|\.(?:global|const|shared) .*? (?:{names})[\[ ;])"
            private = re.sub(weak.encode(), b"", code.data)
            found[found.index(unit)] = dataclasses.replace(code, data=private)
            del sources[unit]
    return found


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
