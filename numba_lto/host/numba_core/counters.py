"""Numba puts counters into names, which differ between processes. Code must not show them."""

import re
from collections.abc import Callable

RECORD_CODE = re.compile(r"(?<=6RecordILi)\d+(?=E)")
"""It finds the number of a record type in a mangled name."""
_in_variables: dict[str, tuple[tuple[int, int], ...]] = {}
"""The names that Numba made up for variables, and where in each a counter starts and ends."""


def numbering(prefix: str = "") -> Callable[[str], str]:
    """Return a function that gives each old number a new one, in the order in which they come."""
    numbers: dict[str, str] = {}
    return lambda old: numbers.setdefault(old, f"{prefix}{len(numbers) + 1}")


def note_variable(stock: Callable[[str, str], str], function: str, variable: str) -> str:
    """Note an inlined variable's name as it is made, since ``scale_v12_x`` could be a user's."""
    name, rest = stock(function, variable), len(stock(function, ""))
    digits = len(function.rpartition("$")[2])
    inner = _in_variables.get(variable.partition(".")[0], ())
    _in_variables[name] = (rest - 1 - digits, rest - 1), *((rest + a, rest + b) for a, b in inner)
    return name


def renumbered_variable(name: str, number: Callable[[str], str]) -> str:
    """Return the name with what `number` gives for each of its counters."""
    for start, end in reversed(_in_variables.get(name, ())):
        name = name[:start] + number(name[start:end]) + name[end:]
    return name
