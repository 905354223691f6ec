"""Shared with the fuzzer."""

from numba_lto.binaries import reader
from numba_lto.binaries.model import Arch, Malformed
from numba_lto.toolkit import rules


def read_everything(data):
    """Exercise every parser. Any exception but Malformed is a bug."""
    try:
        for unit in reader.read(data).units:
            for code in unit.codes:
                rules.needed_version(reader.examine(code), unit)
                reader.defined_symbols(code)
            rules.chosen_code(unit, Arch(90, "a"))
    except Malformed:
        return "malformed"
    return "read"
