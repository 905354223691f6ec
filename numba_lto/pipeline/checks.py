"""Refuse, before the linker sees it, what can be shown not to link."""

import functools
from dataclasses import dataclass

from ..binaries import reader
from ..binaries.model import Arch, Code, Contents, Kind, Malformed, Symbol, Version
from ..errors import InputError, VersionMismatchError
from ..toolchain import libraries, remedies, rules
from ..toolchain.libraries import Backend
from .inputs import malformed
from .request import Input


@dataclass(frozen=True)
class Checked:
    input: Input
    contents: Contents
    codes: tuple[Code, ...]
    """The images that the linker will take."""
    warning: str | None = None

    @property
    def has_ltoir(self) -> bool:
        return self.input.kind is Kind.LTOIR or any(c.kind is Kind.LTOIR for c in self.codes)

    @functools.cached_property
    def symbols(self) -> list[Symbol]:
        """The definitions that can be read, which those in LTO-IR cannot."""
        return [symbol for code in self.codes for symbol in reader.defined_symbols(code) or ()]


def check(item: Input, target: Arch, backend: Backend) -> Checked:
    try:
        contents = reader.read(item.data)
        codes, warning = [], None
        for unit in contents.units:
            code = rules.chosen_code(unit, target)
            if code is None or not code.relocatable:
                continue
            codes.append(code)
            needed = rules.needed_version(code, unit)
            if needed and needed > backend.version:
                raise too_new(item, code, needed, backend)
            if needed and code.kind is Kind.LTOIR and needed.major < backend.version.major:
                warning = (
                    f"{item.label} holds LTO-IR from CUDA {needed.major}, and NVIDIA does not "
                    f"promise that nvJitLink {backend.version} links it correctly. Rebuild it "
                    f"with CUDA {backend.version.major}."
                )
    except Malformed as problem:
        raise malformed(item.label, problem) from None
    offered = [code for code in contents.codes if code.relocatable]
    if offered and contents.understood and not any(rules.fits(c, target) for c in offered):
        raise InputError(wrong_architecture(item, offered, target))
    return Checked(item, contents, tuple(codes), warning)


def wrong_architecture(item: Input, offered: list[Code], target: Arch) -> str:
    built = sorted({(code.arch, code.kind.value) for code in offered if code.arch})
    plain = Arch(target.number)
    code = f"lto_{plain.number}" if all(c.kind is Kind.LTOIR for c in offered) else str(plain)
    return (
        f"{item.label} has no code for {plain}. It has "
        f"{', '.join(f'{arch} ({kind})' for arch, kind in built)}. "
        f"Rebuild it with `-gencode arch={plain.virtual},code={code}` (or `-arch={plain}`)."
    )


def too_new(item: Input, code: Code, needed: Version, backend: Backend) -> VersionMismatchError:
    release = f"CUDA {needed}" if code.exact else f"CUDA {needed} or later"
    if code.kind is Kind.PTX:
        release = f"CUDA {needed} (PTX ISA {code.ptx_isa})"
    if item.made_by:
        library = libraries.find(item.made_by)
        what = f"{library.title} ({library.path}), which compiled {item.label},"
        otherwise = ""
    else:
        what = item.label
        otherwise = "" if item.builtin else f"\nOr rebuild it with CUDA {backend.version} or older."
    return VersionMismatchError(
        f"{what} is from {release}, which is newer than {backend}. "
        f"A linker cannot take code from a later release.\n{upgrade_advice(needed, backend)}"
        f"{otherwise}"
    )


def upgrade_advice(needed: Version, backend: Backend) -> str:
    if backend.library is None:
        return f"Upgrade the driver, or link with nvJitLink: {libraries.INSTALL_TOOLKIT}"
    path = backend.library.path
    return f"To mend it: {remedies.upgrade_nvjitlink(needed, backend.version, path)}"
