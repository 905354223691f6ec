"""Which prebuilt LTO-IR goes through the LTO step, whose options decide its arithmetic."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...binaries import archive, arithmetic, ptx, reader
from ...binaries.arithmetic import Arithmetic
from ...binaries.model import Arch, Code, Contents, Kind, Unit
from ...errors import LinkError
from ...toolkit import rules
from ...toolkit.libraries import Backend
from ..request import Input, Target
from . import runner, stubs
from .checks import Checked


def without_ltoir(checked: Sequence[Checked], target: Arch) -> list[Checked] | None:
    """Return the inputs as a link without LTO takes them, or None if one has only LTO-IR."""
    plain = []
    for item in checked:
        codes = [code for code in item.codes if code.kind is not Kind.LTOIR]
        for unit, _ in _with_ltoir(item.contents, target):
            others = tuple(code for code in unit.codes if code.kind is not Kind.LTOIR)
            if (other := rules.chosen_code(Unit(others), target)) is None:
                return None
            codes.append(other)
        plain.append(replace(item, codes=tuple(codes)))
    return None if any(item.has_ltoir for item in plain) else plain


def has_own_arithmetic(code: Code, options: Sequence[str]) -> bool:
    """Tell whether it records other arithmetic than a link with `options` has."""
    # A record has all four options, so only those that differ from the defaults were asked for.
    return not code.arithmetic <= arithmetic.EXACT | arithmetic.of_link(options)


def with_own_arithmetic(
    item: Checked, names: Sequence[str], options: Sequence[str], target: Target, backend: Backend
) -> Checked:
    """Turn the units that have their own arithmetic into PTX, which keeps only `names`."""
    codes = [code for code in item.codes if not has_own_arithmetic(code, options)]
    if len(codes) == len(item.codes):
        return item
    groups: dict[Arithmetic, list[bytes]] = {}
    for unit, code in _with_ltoir(item.contents, target.arch):
        if has_own_arithmetic(code, options):
            groups.setdefault(code.arithmetic, []).append(bytes(unit.data))
    levels = [option for option in options if re.fullmatch(r"-O\d", option)]
    compiled = []
    for recorded, units in groups.items():
        group, own = replace(item.input, parts=tuple(units)), arithmetic.as_options(recorded)
        compiled.append(_to_ptx(group, names, [*levels, *own], target, backend))
    parts = (
        *compiled,
        *_all_but({unit for units in groups.values() for unit in units}, item.input),
    )
    codes += map(ptx.read, compiled)
    return replace(item, input=replace(item.input, parts=parts), codes=tuple(codes))


def _all_but(units: set[bytes], item: Input) -> list[bytes]:
    """Return the input's other parts. Those of an archive stay in one, to be taken as needed."""
    if item.parts or item.kind is not Kind.ARCHIVE:
        return [part for part in item.parts if part not in units]
    members = [
        member.data
        for member in archive.members(item.data)
        if any(bytes(unit.data) not in units for unit in reader.read(member.data).units)
    ]
    return [archive.write(members)] if members else []


def _with_ltoir(contents: Contents, target: Arch) -> Iterator[tuple[Unit, Code]]:
    """Yield the units from which an LTO link takes LTO-IR, each with that."""
    for unit in contents.units:
        if any(code.kind is Kind.LTOIR and code.relocatable for code in unit.codes):
            chosen = rules.chosen_code(unit, target)
            if chosen and chosen.kind is Kind.LTOIR:
                yield unit, chosen


def _to_ptx(
    item: Input, names: Sequence[str], options: Sequence[str], target: Target, backend: Backend
) -> bytes:
    defined = [symbol.name for symbol in stubs.defined_in(item, names, target, backend)]
    inputs = [item, stubs.user_of(defined, target)] if defined else [item]
    flags = [f"-arch={target.arch}", "-lto", "-ptx", *options]
    result = runner.run(backend, inputs, flags, "code with its own arithmetic")
    if result.output is None:
        raise LinkError(
            f"{item.label} was built with options about arithmetic, and its LTO-IR could not be "
            f"compiled with them ({result.status}). Build it without -dlto.",
            result.error_log,
        )
    return result.output.rstrip(b"\0")
