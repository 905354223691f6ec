"""The names of inlined variables have a counter, which debug information must not show."""

from collections.abc import Callable

_counters: dict[str, tuple[tuple[int, int], ...]] = {}
"""The names that Numba made up for variables, and where in each a counter starts and ends."""


def note(stock: Callable[[str, str], str], function: str, variable: str) -> str:
    """Note the name as it is made, since it looks like a user's, such as ``scale_v12_x``."""
    name, rest = stock(function, variable), len(stock(function, ""))
    digits = len(function.rpartition("$")[2])
    inner = _counters.get(variable.partition(".")[0], ())
    _counters[name] = (rest - 1 - digits, rest - 1), *((rest + a, rest + b) for a, b in inner)
    return name


def renumbered(name: str, number: Callable[[str], str]) -> str:
    """Return the name with what `number` gives for each of its counters."""
    for start, end in reversed(_counters.get(name, ())):
        name = name[:start] + number(name[start:end]) + name[end:]
    return name
