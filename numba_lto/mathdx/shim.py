"""The C wrappers of cuRAND's functions, which ``nvmath.device.random`` compiles at each start."""

import functools
import importlib
import os
import re
from typing import Any

from cuda.core import ObjectCode, ProgramOptions

from ..cache import keys
from ..cxx import manifest
from ..cxx.includes import SearchPath
from ..host import hosts
from ..kernels import prefetch
from ..pipeline.nvrtc_job import NVRTC_INTERNAL, header_list
from ..process import activity, concurrency
from ..proof import vouching
from ..toolkit import libraries, nvrtc
from . import fetching

_SUBJECT = "nvmath's cuRAND shim"
_INCLUDE_PATH = b"--include-path="


class Program:
    """Stands in for the ``cuda.core.Program`` that nvmath asks for."""

    def __init__(self, make: "functools.partial[Any]") -> None:
        self._stock, self._given = make(), [*make.args, *make.keywords]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def compile(self, *args: Any, **kwargs: Any) -> Any:
        match [*self._given, *args, *kwargs]:
            case (str(text), "c++", ProgramOptions() as options, "ltoir"):
                if code := _ltoir(text.encode(), options.name, options.as_bytes("nvrtc", "ltoir")):
                    return ObjectCode.from_ltoir(code)
        activity.logger.info("%s is left to nvmath: it is unexpected or has errors", _SUBJECT)
        return self._stock.compile(*args, **kwargs)


def _ltoir(text: bytes, name: str, given: list[bytes]) -> bytes | None:
    options = [option.replace(b"--dlink-time-opt", b"-dlto") for option in given]
    folders = [o.removeprefix(_INCLUDE_PATH) for o in options if o.startswith(_INCLUDE_PATH)]
    flags = [option for option in options if not option.startswith(_INCLUDE_PATH)]
    head = re.match(rb"#include <(/.*)/curand_kernel\.h>", text)
    if not head or b"include" in text[head.end() :] or b"-dlto" not in flags:
        return None
    # As a source in cuRAND's folder, it has the same key wherever that is installed.
    movable = b'#include "curand_kernel.h"' + text[head.end() :]
    roots = tuple(os.path.abspath(os.fsdecode(folder)) for folder in [head[1], *folders])
    search = SearchPath(roots, frozenset(range(len(roots))))

    def build() -> fetching.Compiled:
        recorder, library = manifest.Recorder(search, movable, {}), libraries.find("nvrtc")
        libraries.bindings(library)  # It would wait for the libraries that the other threads load.
        for host in hosts.usable():
            host.warm_up()
        concurrency.in_background(_prepare_for_kernels)
        with header_list() as (listing_flags, listed):
            arguments = [*map(os.fsdecode, options), *listing_flags]
            code = nvrtc.compile_source(library, text, name, {}, arguments).output or b""
        read = [path for path in listed if not NVRTC_INTERNAL.fullmatch(path)]
        found = recorder.finish(read) if code and read else None
        notes = fetching.Notes(keys.digest(code), manifest=[*map(bytes.decode, found or ())])
        return [code], notes, None if found else "it failed, or a header was changing"

    def mismatch(notes: fetching.Notes) -> str | None:
        return manifest.mismatch(manifest.Manifest(*map(str.encode, notes.manifest)), search)

    parts = {"source": keys.digest(name, movable)}
    return fetching.fetch(_SUBJECT, parts, flags, str(len(roots)), build, mismatch).blobs[0]


def _prepare_for_kernels() -> None:
    """While NVRTC takes seconds, do what the first kernel would. That meets any error again."""
    prefetch.warm_up(workers=2)  # one links while the other checks the prototypes
    vouching.nvmath_identity()
    for name in "cffi.cparser", "scipy.linalg.cython_blas":  # the front end looks for them
        importlib.import_module(name)
