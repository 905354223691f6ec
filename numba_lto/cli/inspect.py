"""``numba-lto inspect``."""

import argparse
import os

from ..binaries import reader
from ..binaries.buffers import malformed
from ..binaries.model import Arch, Code, Kind, Malformed
from ..cache import bundles
from ..errors import Error, InputError, SettingError
from ..pipeline import inputs
from ..pipeline.link import checks, runner
from ..pipeline.request import Input
from ..toolkit import libraries

_MOST_SYMBOLS = 40


def main(arguments: argparse.Namespace) -> int:
    arch = Arch.parse(arguments.arch or "")
    if arguments.arch and arch is None:
        raise SettingError(f"--arch {arguments.arch} is not an architecture such as sm_90.")
    status = 0
    for path in arguments.files:
        print(path)
        if os.path.lexists(os.path.join(path, bundles.MARKER)):
            from ..bundles import contents  # it imports all of the kernels' way

            print(*contents.lines(path, arch and arch.specific), sep="\n")
            continue
        try:
            item = _read(path)
            _describe(item)
            if arch:
                print(f"  for {arch}: {_verdict(item, arch)}")
        except Error as error:
            print(f"  will not link: {error}")
            status = 1
    return status


def _read(path: str) -> Input:
    try:
        kind: Kind | None = inputs.kind_by_extension(path)
    except InputError:
        if (kind := reader.kind_of(inputs.read_file(path))) is None:
            raise
    return inputs.from_file(path, kind)


def _describe(item: Input) -> None:
    if item.kind is Kind.SOURCE:
        print(f"  kind: {item.kind.value}")
        return
    try:
        contents = reader.read(item.data)
        print(f"  kind: {contents.kind.value if contents.kind else 'not recognised'}")
        if contents.members:
            print(f"  members: {', '.join(contents.members)}")
        for unit in contents.units:
            codes = [reader.examine(code) for code in unit.codes]
            member = f" in {unit.member}" if unit.member else ""
            for code in codes:
                print(f"  code{member}: {_summary(code)}")
            print(f"  symbols{member}: {_symbols(codes)}")
    except Malformed as problem:
        raise malformed(item.label, problem) from None
    if contents.understood and not contents.codes:
        print("  no device code")


def _summary(code: Code) -> str:
    words = [f"{code.kind.value} for {code.arch or 'an unknown architecture'}"]
    if code.toolkit:
        words.append(f"CUDA {code.toolkit}" + ("" if code.exact else " or later"))
    if code.ptx_isa:
        words.append(f"PTX ISA {code.ptx_isa}")
    if not code.relocatable:
        words.append("built without -rdc")
    return ", ".join(words)


def _symbols(codes: list[Code]) -> str:
    readable = [found for code in codes if (found := reader.defined_symbols(code)) is not None]
    if not readable:
        return "cannot be read from LTO-IR"
    names = sorted({symbol.name for found in readable for symbol in found})
    more = f" and {len(names) - _MOST_SYMBOLS} more" if names[_MOST_SYMBOLS:] else ""
    return (", ".join(names[:_MOST_SYMBOLS]) or "none") + more


def _verdict(item: Input, arch: Arch) -> str:
    if item.kind is Kind.SOURCE:
        return "it is compiled for each kernel's own target"
    backend = libraries.backend()
    arch = arch.specific  # as a kernel's link would be
    checked = checks.check(item, arch, backend)
    if checked.contents.understood and not checked.codes:
        if checked.contents.codes:
            raise InputError(f"{item.label} was built without -rdc. Rebuild it with -rdc=true.")
        raise InputError(f"{item.label} has no device code. Compile it with `nvcc -dc`.")
    if backend.library:
        options = [f"-arch={arch}", *(["-lto"] if checked.has_ltoir else [])]
        result = runner.run(backend, [checked.input], options, item.name, only_try=True)
        if result.failed:
            raise InputError(f"{backend} refused it ({result.status}).", result.error_log)
    return f"links with {backend}" + (f". {checked.warning}" if checked.warning else "")
