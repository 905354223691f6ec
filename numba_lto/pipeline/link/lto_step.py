"""Which prebuilt LTO-IR goes through the LTO step, whose options decide its arithmetic."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...binaries import archive, arithmetic, reader
from ...binaries.model import Arch, Code, Contents, Kind, Unit
from ...cache import keys
from ...cache.entry import Entry
from ...cache.layers import Cache
from ...errors import LinkError
from ...toolchain import rules
from ...toolchain.libraries import Backend
from ..request import Input
from . import runner
from .checks import Checked

_FOR_ONE_UNIT = re.compile(r"-(arch=.*|maxrregcount=.*|O\d|lineinfo|g)")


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


def with_own_arithmetic(
    item: Checked, target: Arch, options: Sequence[str], backend: Backend, cache: Cache
) -> Checked:
    """Compile by itself each unit that records other arithmetic than a link with `options` has."""
    # A record has all four options, so only those that differ from the defaults were asked for.
    granted = arithmetic.EXACT | arithmetic.of_link(options)

    def is_apart(code: Code) -> bool:
        return not code.arithmetic <= granted

    if not any(map(is_apart, item.codes)):
        return item
    shared = [option for option in options if _FOR_ONE_UNIT.fullmatch(option)]
    cubins = {}
    for unit, code in _with_ltoir(item.contents, target):
        if is_apart(code):
            alone = Input(item.input.name, Kind.FATBIN, bytes(unit.data), item.input.path)
            own = arithmetic.as_options(code.arithmetic)
            cubins[alone.data] = _compile(alone, [*shared, *own], backend, cache)
    rest = [part for part in item.input.parts if part not in cubins]
    if item.input.kind is Kind.ARCHIVE and not item.input.parts:
        members = [
            member.data
            for member in archive.members(item.input.data)
            if any(bytes(unit.data) not in cubins for unit in reader.read(member.data).units)
        ]
        rest = [archive.write(members)] if members else []
    codes = [code for code in item.codes if not is_apart(code)]
    codes += [code for cubin in cubins.values() for code in reader.read(cubin).codes]
    parts = (*cubins.values(), *rest)
    return replace(item, input=replace(item.input, parts=parts), codes=tuple(codes))


def _with_ltoir(contents: Contents, target: Arch) -> Iterator[tuple[Unit, Code]]:
    """Yield the units from which an LTO link takes LTO-IR, each with that."""
    for unit in contents.units:
        if any(code.kind is Kind.LTOIR and code.relocatable for code in unit.codes):
            chosen = rules.chosen_code(unit, target)
            if chosen and chosen.kind is Kind.LTOIR:
                yield unit, chosen


def _compile(unit: Input, options: Sequence[str], backend: Backend, cache: Cache) -> bytes:
    def build() -> Entry:
        result = runner.run(backend, [unit], [*options, "-lto", "-r"], "one unit")
        if result.output is None:
            raise LinkError(
                f"{unit.label} was built with options about arithmetic, and its LTO-IR could not "
                f"be compiled with them ({result.status}). Build it without -dlto.",
                result.error_log,
            )
        return Entry((result.output,), {})

    parts = {"input": unit.digest, "options": repr(options), "linker": backend.identity}
    return cache.fetch(keys.Key("link", unit.name, parts), build).blobs[0]
