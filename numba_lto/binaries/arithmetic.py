"""The four options that decide floating-point results, which each tool spells in its own way.

LTO-IR does not carry them: the link's own options apply to all of it. So code that asks for other
arithmetic than the link has must stay out of the LTO step.
"""

import re
from collections.abc import Iterable

Arithmetic = frozenset[tuple[str, bool]]
"""Options by the names that NVVM and nvJitLink have for them, each with its value."""

EXACT: Arithmetic = frozenset(
    {"ftz": False, "fma": True, "prec-div": True, "prec-sqrt": True}.items()
)
FAST: Arithmetic = frozenset(
    {"ftz": True, "fma": True, "prec-div": False, "prec-sqrt": False}.items()
)
_OPTION = re.compile(r"-(ftz|fma|prec[-_]div|prec[-_]sqrt)d?[= ]+(true|false|1|0)\b")


def _in_order(options: Iterable[str]) -> list[tuple[str, bool]]:
    found = _OPTION.findall(" ".join(options))
    return [(name.replace("_", "-"), value in ("true", "1")) for name, value in found]


def asked_by(options: Iterable[str]) -> Arithmetic:
    """Return all that a compiler's options ask for, also where they contradict each other."""
    options = list(options)
    is_fast = any(option.endswith("-use_fast_math") for option in options)
    return frozenset(_in_order(options)).union(FAST if is_fast else ())


def of_link(options: Iterable[str]) -> Arithmetic:
    """Return the arithmetic of an LTO step with these options."""
    return frozenset(dict([*EXACT, *_in_order(options)]).items())


def as_options(arithmetic: Arithmetic) -> list[str]:
    return [f"-{name}={value:d}" for name, value in sorted(arithmetic)]
