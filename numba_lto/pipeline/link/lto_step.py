"""Which prebuilt LTO-IR goes through the LTO step, whose options decide its arithmetic."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...binaries import archive, arithmetic, ptx, reader
from ...binaries.buffers import naming
from ...binaries.model import Arch, Code, Kind, Unit
from ...errors import LinkError
from ...toolkit import rules
from ..request import Input, Target
from . import stubs
from .checks import Checked


def without_ltoir(item: Checked, target: Arch) -> Checked:
    """Return the input as a link without LTO takes it. A unit that has only LTO-IR keeps that."""
    chosen = []
    for unit, code in item.chosen:
        others = Unit(tuple(other for other in unit.codes if other.kind is not Kind.LTOIR))
        with naming(item.input.label):
            plain = rules.chosen_code(others, target) if code.kind is Kind.LTOIR else None
        chosen.append((unit, plain or code))
    return replace(item, chosen=chosen)


def only_ltoir(item: Checked) -> Checked:
    parts = _parts(item.input, lambda unit: any(code.kind is Kind.LTOIR for code in unit.codes))
    return replace(item, input=replace(item.input, parts=parts))


def has_own_arithmetic(code: Code, options: Sequence[str]) -> bool:
    """Tell whether it records other arithmetic than a link with `options` has."""
    # A record has all four options, so only those that differ from the defaults were asked for.
    return not code.arithmetic <= arithmetic.EXACT | arithmetic.of_link(options)


def with_own_arithmetic(
    item: Checked, names: Sequence[str], options: Sequence[str], target: Target
) -> Checked:
    """Turn the units that have their own arithmetic into PTX, which keeps only `names`."""
    chosen = []
    groups: dict[arithmetic.Arithmetic, list[bytes]] = {}
    for unit, code in item.chosen:
        if has_own_arithmetic(code, options):
            groups.setdefault(code.arithmetic, []).append(bytes(unit.data))
        else:
            chosen.append((unit, code))
    if not groups:
        return item
    levels = [option for option in options if re.fullmatch(r"-O\d", option)]
    compiled = []
    for recorded, units in groups.items():
        group = replace(item.input, parts=tuple(units))
        kept = [symbol.name for symbol in stubs.defined_in(group, names, target)]
        result = stubs.to_ptx([group], kept, target, *levels, *arithmetic.as_options(recorded))
        if result.output is None:
            raise LinkError(
                f"{group.label} was built with options about arithmetic, and its LTO-IR could not "
                f"be compiled with them ({result.status}). Build it without -dlto.",
                result.error_log,
            )
        compiled.append(result.output.rstrip(b"\0"))
    chosen += [(Unit(()), ptx.read(code)) for code in compiled]
    done = {unit for units in groups.values() for unit in units}
    others = _parts(item.input, lambda unit: bytes(unit.data) not in done)
    return replace(item, input=replace(item.input, parts=(*compiled, *others)), chosen=chosen)


def _parts(item: Input, is_wanted: Callable[[Unit], bool]) -> tuple[bytes, ...]:
    """Return the parts with such a unit. Those of an archive stay in one, to be taken as needed."""

    def has_one(data: bytes) -> bool:
        return any(map(is_wanted, reader.read(data).units))

    if item.parts or item.kind is not Kind.ARCHIVE:
        return tuple(filter(has_one, item.parts))
    members = [member.data for member in archive.members(item.data) if has_one(member.data)]
    return (archive.write(members),) if members else ()
