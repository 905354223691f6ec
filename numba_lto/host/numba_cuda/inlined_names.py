"""The names that Numba gives to the variables of inlined functions, which carry a counter.

They look like names that users write, such as ``scale_v12_x``, so they are noted as they are made.
"""

from collections.abc import Callable

counters: dict[str, tuple[tuple[int, int], ...]] = {}
"""For each such name, where its counters start and end."""


def create(stock: Callable[[str, str], str], function_name: str, var_name: str) -> str:
    name = stock(function_name, var_name)
    rest = len(stock(function_name, ""))
    digits = len(function_name.rpartition("$")[2])
    inner = counters.get(var_name.partition(".")[0], ())
    counters[name] = (rest - 1 - digits, rest - 1), *((rest + a, rest + b) for a, b in inner)
    return name
