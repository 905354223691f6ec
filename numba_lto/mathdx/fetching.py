"""The entries of nvmath's own compiles. Each has LTO-IR, which may be empty, as its first blob."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from .. import settings
from ..cache import layers
from ..cache.entry import Entry
from ..cache.keys import Key
from ..process import activity
from ..toolkit import libraries

# These options make NVRTC neither read nor write a file.
_CLOSED_OPTION = re.compile(
    rb"-[DU].+|--?(arch|gpu-architecture|std|rdc|relocatable-device-code|diag-suppress)=.*|"
    rb"--?(dlto|gen-opt-lto|device-as-default-execution-space|use_fast_math|"
    rb"(fmad|ftz|prec-div|prec-sqrt)=\w+)"
)


def unknown_option(options: Iterable[bytes]) -> str | None:
    unknown = (option for option in options if not _CLOSED_OPTION.fullmatch(option))
    return next((f"it has the option {os.fsdecode(option)}" for option in unknown), None)


def entry(blobs: Iterable[bytes], notes: dict[str, Any], obstacle: str | None) -> Entry:
    """Make an entry, which is stored only if nothing is in the way of that."""
    miss = activity.Miss(activity.Cause.UNPROVABLE, obstacle) if obstacle else None
    return Entry(tuple(blobs), notes | {"release": libraries.nvrtc_version()}, not miss, miss)


def fetch(
    subject: str,
    parts: dict[str, str],
    toolkit_parts: dict[str, str],
    build: Callable[[], Entry],
    conditions: layers.Conditions,
) -> Entry:
    """Return the entry from a portable bundle, whose key has only `parts`, or from the cache."""
    portable = Key("nvrtc", subject, parts | {"CUDA": str(libraries.nvrtc_version().major)})
    parts = parts | toolkit_parts | {"NVRTC": libraries.find("nvrtc").identity}
    cache = layers.current()
    with contextlib.nullcontext() if activity.current_report() else activity.kernel(subject):
        if not cache.verify and (bundled := cache.only_bundles().find(portable, None)):
            # A kernel that the bundle lacks would be linked with this code, by this linker.
            linker = None if settings.current().strict_bundles else libraries.nvjitlink_version()
            if not (bundled.blobs[0] and linker and [*linker] < bundled.notes["release"]):
                return cache.only_bundles().fetch(portable, build)
        return cache.fetch(Key("nvrtc", subject, parts, portable=portable), build, conditions)
