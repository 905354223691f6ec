"""Run the chosen linker, in a worker where that is possible."""

import functools
import importlib
import re
from collections.abc import Sequence

from ..binaries.model import Arch, Kind
from ..toolchain import libraries
from ..toolchain.libraries import Backend, Library
from ..tools import culink, nvjitlink, nvvm
from ..tools.result import LinkItem, Result
from ..workers import pool
from .request import Input

MULTIPLY_DEFINED = re.compile(r"Multiple definition of '([^']+)'|Linking globals named '([^']+)'")


def run(
    backend: Backend,
    inputs: Sequence[Input],
    options: Sequence[str],
    subject: str,
    *,
    only_try: bool = False,
) -> Result:
    items = [LinkItem(item.name, item.kind, item.data) for item in inputs]
    if backend.library is None:
        return culink.link(items, options)
    labels = ", ".join(item.label for item in inputs if item.made_by != "nvvm")
    result, printed = pool.run(
        functools.partial(nvjitlink.link, backend.library, items, options, only_try=only_try),
        f"linking {subject} with {labels}" if labels else f"linking {subject}",
    )
    return result._replace(error_log=printed + result.error_log)


def warm_up() -> None:
    """Have a worker load the libraries that every kernel needs."""
    needed = [libraries.find("nvvm"), *filter(None, [libraries.backend().library])]
    pool.run(functools.partial(_load, needed), "starting")


def _load(needed: Sequence[Library]) -> Result:
    for library in needed:
        libraries.load(library)
        importlib.import_module(f"cuda.bindings.{library.name.lower()}")
    return Result(b"", "")


def defined_in_ltoir(names: Sequence[str], item: Input, arch: Arch, backend: Backend) -> str | None:
    """Return one of `names` that the input's LTO-IR defines strongly.

    Its symbols cannot be read, so the linker is offered a rival definition of each name.
    """
    assert backend.library
    job = functools.partial(
        _link_with_rivals,
        libraries.find("nvvm"),
        backend.library,
        names,
        LinkItem(item.name, item.kind, item.data),
        arch,
    )
    result, printed = pool.run(job, f"reading the symbols of {item.label}")
    match = MULTIPLY_DEFINED.search(printed + result.error_log)
    name = match and (match[1] or match[2])
    return name if name in names else None


def _link_with_rivals(
    compiler: Library, linker: Library, names: Sequence[str], item: LinkItem, arch: Arch
) -> Result:
    stub = nvvm.compile_stub(compiler, names, [f"-arch={arch.virtual}", "-gen-lto"])
    if stub.output is None:
        return stub
    items = [LinkItem("<rivals>", Kind.LTOIR, stub.output), item]
    return nvjitlink.link(linker, items, [f"-arch={arch}", "-lto", "-ptx"])
