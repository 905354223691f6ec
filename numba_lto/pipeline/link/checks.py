"""Refuse, before the linker sees it, what can be shown not to link."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...binaries import reader
from ...binaries.buffers import naming
from ...binaries.model import Arch, Code, Contents, Kind, Symbol, Unit, Version
from ...errors import InputError, VersionMismatchError
from ...toolkit import libraries, remedies, rules
from ...toolkit.libraries import Backend
from ..request import Input


@dataclass(frozen=True)
class Checked:
    input: Input
    contents: Contents
    chosen: Sequence[tuple[Unit, Code]]
    """The image that the linker will take from each unit."""
    warning: str | None = None

    @property
    def codes(self) -> list[Code]:
        return [code for _, code in self.chosen]

    @property
    def has_ltoir(self) -> bool:
        return self.input.kind is Kind.LTOIR or any(c.kind is Kind.LTOIR for c in self.codes)

    @functools.cached_property
    def symbols(self) -> list[Symbol]:
        """List the definitions that can be read, which those in LTO-IR cannot."""
        return [symbol for code in self.codes for symbol in reader.defined_symbols(code) or ()]


def check(item: Input, target: Arch, backend: Backend) -> Checked:
    with naming(item.label):
        contents = reader.read(item.data)
        usable = [unit for unit in contents.units if any(c.relocatable for c in unit.codes)]
        chosen = [(unit, code) for unit in usable if (code := rules.chosen_code(unit, target))]
        # The linker refuses a whole archive over one member that is for another GPU.
        is_split = not contents.is_linked_whole or len(chosen) < len(usable)
        chosen = [(unit, code) for unit, code in chosen if code.relocatable]
        if is_split:
            chosen = _without_rebuilds(chosen)
            item = replace(item, parts=tuple(bytes(unit.data) for unit, _ in chosen))
        warning = None
        for unit, code in chosen:
            needed = rules.needed_version(code, unit)
            if needed and needed > backend.version:
                raise _too_new(item, code, needed, backend)
            if needed and code.kind is Kind.LTOIR and needed.major < backend.version.major:
                warning = (
                    f"{item.label} holds LTO-IR from CUDA {needed.major}, and NVIDIA does not "
                    f"promise that nvJitLink {backend.version} links it correctly. Rebuild it "
                    f"with CUDA {backend.version.major}."
                )
    offered = [code for code in contents.codes if code.relocatable]
    if offered and contents.understood and not any(rules.fits(c, target) for c in offered):
        raise InputError(wrong_architecture(item, offered, target))
    return Checked(item, contents, chosen, warning)


def _without_rebuilds(chosen: Sequence[tuple[Unit, Code]]) -> list[tuple[Unit, Code]]:
    """Leave out each unit that is an earlier one built for other GPUs."""
    kept = []
    built_for: dict[frozenset[Symbol], set[Arch | None]] = {}
    for unit, code in chosen:
        symbols = frozenset(reader.defined_symbols(code) or ())
        architectures = {other.arch for other in unit.codes}
        earlier = built_for.setdefault(symbols, set())
        if not (symbols and earlier and earlier.isdisjoint(architectures)):
            kept.append((unit, code))
        earlier |= architectures
    return kept


def wrong_architecture(item: Input, offered: list[Code], target: Arch, member: str = "") -> str:
    built = sorted({(code.arch, code.kind.value) for code in offered if code.arch})
    plain = target if target.suffix == "f" else Arch(target.number)
    kinds = {code.kind for code in offered}
    prefix = "lto" if kinds == {Kind.LTOIR} else "compute" if kinds == {Kind.PTX} else "sm"
    flag = f"-gencode arch={plain.virtual},code={prefix}_{plain.number}{plain.suffix}"
    advice = f"Rebuild it with `{flag}` (or `-arch={plain}`)."
    if item.builtin:  # users cannot rebuild libcudadevrt.a
        advice = f"Install a CUDA toolkit that supports {plain}: {libraries.INSTALL_TOOLKIT}."
    elif item.path is None and item.kind in (Kind.PTX, Kind.LTOIR):
        advice += f" If cuda.compile made it, pass cc={plain.capability} there."
    if any(rules.fits(code, target) and rules.needs_suffix(code, target) for code in offered):
        advice += f" Or link for {plain.specific}, with cc={(*plain.capability, 'a')}."
    return (
        f"{item.label}{member and f' ({member})'} has no code for {plain}. It has "
        f"{', '.join(f'{arch} ({kind})' for arch, kind in built)}. {advice}"
    )


def _too_new(item: Input, code: Code, needed: Version, backend: Backend) -> VersionMismatchError:
    release = f"CUDA {needed}" if code.exact else f"CUDA {needed} or later"
    if code.kind is Kind.PTX:
        release = f"CUDA {needed} (PTX ISA {code.ptx_isa})"
    what, advice = item.label, upgrade_advice(needed, backend)
    if item.made_by:
        library = libraries.find("nvrtc" if item.made_by == "nvmath" else item.made_by)
        what = f"{library.title} ({library.path}), which compiled {item.label},"
    elif not item.builtin:
        advice += f"\nOr rebuild it with CUDA {backend.version} or older."
    elif backend.library and needed.major > backend.version.major:
        # libcudadevrt.a comes from another toolkit, and the driver may not take that one's code.
        command = remedies.install_command("cudadevrt", backend.version.major, backend.library.path)
        advice = f"To install one that fits: {command}"
    return VersionMismatchError(
        f"{what} is from {release}, which is newer than {backend}. "
        f"A linker cannot take code from a later release.\n{advice}"
    )


def upgrade_advice(needed: Version, backend: Backend) -> str:
    if backend.library is None:
        return f"Upgrade the driver, or link with nvJitLink: {libraries.INSTALL_TOOLKIT}"
    path = backend.library.path
    return f"To mend it: {remedies.upgrade_nvjitlink(needed, backend.version, path)}"
