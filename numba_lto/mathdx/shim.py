"""The C wrappers of cuRAND's functions, which ``nvmath.device.random`` compiles at each start."""

import functools
import os
import re
from types import SimpleNamespace
from typing import Any

from cuda.core import ObjectCode

from ..binaries.model import Kind
from ..cache.entry import Entry
from ..cache.layers import Conditions
from ..cxx import manifest
from ..cxx.includes import SearchPath
from ..pipeline.compilers import UNPROVABLE
from ..pipeline.nvrtc_job import SourceJob
from ..pipeline.request import Input
from ..process import activity
from ..process.workers import pool
from ..toolkit import libraries
from . import fetching

_SUBJECT = "nvmath's cuRAND shim"
_INCLUDE_PATH = "--include-path="


def run(make: "functools.partial[Any]") -> Any:
    """Return a stand-in for the ``cuda.core.Program`` that nvmath asks for, and only compiles."""

    def compile_program(*args: Any, **kwargs: Any) -> Any:
        given: list[Any] = [*make.args, *args, *make.keywords, *kwargs]
        match given:
            case (str(text), "c++", options, "ltoir"):
                if code := _ltoir(text, [*map(os.fsdecode, options.as_bytes("nvrtc", "ltoir"))]):
                    return ObjectCode.from_ltoir(code)
        activity.log(f"{_SUBJECT} is left to nvmath, since it is not as expected or has errors")
        return make().compile(*args, **kwargs)

    return SimpleNamespace(compile=compile_program)


def _ltoir(text: str, options: list[str]) -> bytes | None:
    folders = [o.removeprefix(_INCLUDE_PATH) for o in options if o.startswith(_INCLUDE_PATH)]
    flags = [o.replace("--dlink-time-opt", "-dlto") for o in options if _INCLUDE_PATH not in o]
    head = re.match(r"#include <(/.*)/(curand_kernel\.h)>", text)
    if not head or fetching.unknown_option(map(os.fsencode, flags)) or "-dlto" not in flags:
        return None
    # As a source in cuRAND's folder, it has the same key wherever that is installed.
    source = Input("shim.cu", Kind.SOURCE, f'#include "{head[2]}"{text[head.end() :]}'.encode())
    roots = tuple(map(os.path.abspath, [head[1], *folders]))
    search = SearchPath(roots, frozenset(range(len(roots))))

    def build() -> Entry:
        activity.count("nvrtc")
        job = SourceJob(libraries.find("nvrtc"), source, search, (*flags,), False, None)
        outcome, _ = pool.run(job, f"compiling {_SUBJECT}")
        user, toolkit, stamps = outcome.manifest or (b"", b"", b"")
        obstacle = None if outcome.manifest else UNPROVABLE.detail
        blobs, notes = [outcome.result.output or b"", user, toolkit], {"stamps": stamps.decode()}
        return fetching.entry(blobs, notes, "it failed" if outcome.failed else obstacle)

    def mismatch(entry: Entry) -> str | None:
        _, user, toolkit = entry.blobs
        found = manifest.Manifest(user, toolkit, entry.notes["stamps"].encode())
        return manifest.mismatch(found, search)

    parts = {"source": source.digest, "options": repr(flags)}
    searched, conditions = {"include folders": str(len(roots))}, Conditions(mismatch, repr(roots))
    return fetching.fetch(_SUBJECT, parts, searched, build, conditions).blobs[0]
