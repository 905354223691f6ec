"""Run the chosen linker, in a worker where that is possible."""

import functools
import importlib
import re
from collections.abc import Sequence

from ...binaries import reader
from ...binaries.model import Arch
from ...process.workers import pool
from ...toolkit import culink, libraries, nvjitlink, unused_variables
from ...toolkit.libraries import Backend, Library
from ...toolkit.result import LinkItem, Result
from ..request import Input

MULTIPLY_DEFINED = re.compile(r"Multiple definition of '([^']+)'|Linking globals named '([^']+)'")


def run(
    backend: Backend,
    inputs: Sequence[Input],
    options: Sequence[str],
    subject: str,
    *,
    only_try: bool = False,
    prunes: bool = False,
) -> Result:
    """Link the inputs. With `prunes`, unused variables of the toolkit's headers are left out."""
    items, owners = [], []
    for index, item in enumerate(inputs):
        for part in item.parts or [item.data]:
            items.append(LinkItem(item.name, reader.kind_of(part) or item.kind, part, item.made_by))
            owners.append(index)
    if backend.library is None:
        result = culink.link(items, options)
    else:
        labels = ", ".join(item.label for item in inputs if item.made_by != "nvvm")
        link = _link_and_prune if prunes else functools.partial(nvjitlink.link, only_try=only_try)
        result, printed = pool.run(
            functools.partial(link, backend.library, items, options),
            f"linking {subject} with {labels}" if labels else f"linking {subject}",
        )
        result = result._replace(error_log=printed + result.error_log)
    return result if result.culprit is None else result._replace(culprit=owners[result.culprit])


def trial(inputs: Sequence[Input], arch: Arch, *options: str) -> Result:
    """Run one of the links that prepare or explain the real one."""
    return run(libraries.backend(), inputs, [f"-arch={arch}", *options], "a trial")


def _link_and_prune(library: Library, items: Sequence[LinkItem], options: Sequence[str]) -> Result:
    pruning = unused_variables.options(library, items, options)
    return nvjitlink.link(library, items, [*options, *pruning])


def warm_up() -> None:
    """Have a worker load the libraries that every kernel needs."""
    needed = [libraries.find("nvvm"), *filter(None, [libraries.backend().library])]
    pool.run(functools.partial(_load, needed), "starting")


def _load(needed: Sequence[Library]) -> Result:
    for library in needed:
        libraries.bindings(library)
    importlib.import_module("..nvvm_stage", __package__)  # the launch would wait for its imports
    return Result(b"", "")
