"""Linker options that drop the unused variables of the toolkit's headers, and no others.

Including cuRAND adds 200 KB of tables to each cubin, and libcu++ some hundred constants. nvJitLink
keeps them in case the host looks one up. Its ``-optimize-unused-variables`` would also drop the
user's, and fold those that only the host writes. ``-variables-used`` does the same to all but the
variables that it names.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..binaries.model import Kind
from . import nvjitlink
from .libraries import Library
from .result import LinkItem

_MOST_NAMES = 1000
"""The linker compares each name with each variable."""
_VARIABLE = re.compile(
    r"(?m)^(?!\.extern)(\.visible )?(?:\.\w+ )*?\.(?:global|const) (?:\.\S+ |\d+ )*([\w$%]+)"
)
_STATIC_IN_A_FUNCTION = "_ZZ"
"""A name stands for all that contain it. These variables go with their functions, unlisted."""
_NAMESPACES = {"cuda", "cub", "thrust", "cooperative_groups"}
_VERSIONED = re.compile(r"_[_A-Z]|(CUB|THRUST)_\d")
_CURAND_TABLES = {
    *("precalc_xorwow_matrix", "precalc_xorwow_offset_matrix", "__cr_lgamma_table"),
    *(f"mrg32k3aM{half}{kind}" for half in "12" for kind in ("", "Seq", "SubSeq")),
}


class _Variables(NamedTuple):
    users: frozenset[str]
    has_toolkits: bool


def options(library: Library, items: Sequence[LinkItem], given: Sequence[str]) -> list[str]:
    """Return what to add to the options `given` for a link of `items`."""
    is_decided = any("variables" in option for option in given)
    if is_decided or "-lto" not in given or any(item.kind is not Kind.LTOIR for item in items):
        return []
    if all(item.made_by == "nvvm" for item in items):  # no header was compiled
        return []
    arch = tuple(option for option in given if option.startswith("-arch"))
    # nvmath's code has up to thousands of constants, and the host looks up none.
    others = [item for item in items if item.made_by != "nvmath"]
    found = [_variables(library, item.data, arch) for item in others]
    known = [variables for variables in found if variables]
    kept = sorted({name for variables in known for name in variables.users})
    has_toolkits = len(others) < len(items) or any(v.has_toolkits for v in known)
    if None in found or not has_toolkits or len(kept) > _MOST_NAMES:
        return []
    if not kept and [item.made_by for item in others] == ["nvvm"]:
        return ["-optimize-unused-variables"]  # It compares no names, which saves a third.
    return [f"-variables-used={name}" for name in (_STATIC_IN_A_FUNCTION, *kept)]


@functools.lru_cache(maxsize=32)
def _variables(library: Library, ltoir: bytes, arch: tuple[str, ...]) -> _Variables | None:
    """List the variables of LTO-IR, which are all that a link without its kernels leaves."""
    item = LinkItem("<variables>", Kind.LTOIR, ltoir)
    flags = [*arch, "-lto", "-ptx", "-kernels-used=<none>", "-variables-used=*"]
    result = nvjitlink.link(library, [item], flags)
    if result.output is None:
        return None
    found = _VARIABLE.findall(result.output.decode(errors="replace"))
    # A header cannot define a variable strongly.
    weak = {name for is_strong, name in found if not is_strong}
    toolkits = set(filter(_is_in_toolkit_namespace, weak))
    if weak >= _CURAND_TABLES:
        toolkits |= _CURAND_TABLES
    return _Variables(frozenset(name for _, name in found) - toolkits, bool(toolkits))


def _is_in_toolkit_namespace(symbol: str) -> bool:
    """Tell whether a symbol is in a versioned inline namespace, to which users cannot add."""
    scopes = [name for name in nested_names(symbol) if not name.startswith("_INTERNAL_")]
    if scopes[:1] == ["__cccl_internal"]:
        return True
    return bool(scopes) and scopes[0] in _NAMESPACES and any(map(_VERSIONED.match, scopes[1:]))


def nested_names(symbol: str) -> Iterator[str]:
    """Yield the leading parts of a mangled name."""
    rest = re.sub(r"^_Z(NK?)?", "", symbol)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        yield rest[length.end() : end]
        rest = rest[end:] if symbol.startswith("_ZN") else ""
