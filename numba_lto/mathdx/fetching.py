"""Find, build and store the entries of nvmath's own compiles."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import settings
from ..cache.entry import Entry
from ..cache.keys import Key
from ..cache.layers import Cache, Conditions, current
from ..process import activity
from ..toolkit import libraries

# These options make NVRTC neither read nor write a file.
_CLOSED_OPTION = re.compile(
    rb"-[DU].+|--?(arch|gpu-architecture|std|rdc|relocatable-device-code|diag-suppress)=.*|"
    rb"--?(dlto|gen-opt-lto|device-as-default-execution-space|use_fast_math|"
    rb"(fmad|ftz|prec-div|prec-sqrt)=\w+)"
)


class Notes(NamedTuple):
    repeatable: str
    """A digest of the output, without what differs from run to run."""
    status: int = 0
    absent: Sequence[str] = ()
    manifest: Sequence[str] = ()
    release: Sequence[int] = ()
    folder: Sequence[str | None] = ()


Compiled = tuple[list[bytes], Notes, str | None]
"""The blobs, of which the first is LTO-IR or empty, the notes, and any reason not to store them."""


def fetch(
    subject: str,
    parts: dict[str, str],
    options: list[bytes],
    headers: str,
    run_nvrtc: Callable[[], Compiled],
    find_change: Callable[[Notes], str | None],
) -> Entry:
    """Return the entry of a compile. A portable bundle has it for any NVRTC and `headers`."""
    cache, release = current(), libraries.nvrtc_version()
    portable = Key("nvrtc", subject, parts | {"options": repr(options), "CUDA": str(release.major)})
    toolkit = {"headers": headers, "NVRTC": libraries.find("nvrtc").identity}
    key = Key("nvrtc", subject, {**portable.parts, **toolkit}, portable=portable)
    # NVRTC writes the current folder into LTO-IR, and under the shell's name for it if that fits.
    folder = [os.path.realpath("/proc/self/cwd"), os.environ.get("PWD")]

    def build() -> Entry:
        activity.count("nvrtc")
        blobs, notes, obstacle = run_nvrtc()
        if unknown := [option for option in options if not _CLOSED_OPTION.fullmatch(option)]:
            obstacle = f"it has the option {os.fsdecode(unknown[0])}"
        miss = activity.Miss(activity.Cause.UNPROVABLE, obstacle) if obstacle else None
        notes = notes._replace(release=[*release], folder=folder)
        return Entry(tuple(blobs), notes._asdict(), not miss, miss)

    def changed(entry: Entry) -> str | None:
        return find_change(entry.notes_as(Notes))

    def mismatch(entry: Entry) -> str | None:
        is_repeatable = not entry.blobs[0] or entry.notes_as(Notes).folder == folder
        return "it is to be verified" if cache.verify and is_repeatable else changed(entry)

    with contextlib.nullcontext() if activity.current_report() else activity.kernel(subject):
        if not cache.verify and (bundled := cache.only_bundles().find(portable, None)):
            # A kernel that the bundle lacks would be linked with this code, by this linker.
            linker = None if settings.current().strict_bundles else libraries.nvjitlink_version()
            if not (bundled.blobs[0] and linker and [*linker] < [*bundled.notes_as(Notes).release]):
                return cache.only_bundles().fetch(portable, build)
        # Code from another folder stays a hit under `verify`, since kernels' entries hold it too.
        stores = Cache(cache.store, cache.bundles, remote=cache.remote) if cache.verify else cache
        if found := stores.look_up(key, Conditions(mismatch, "")):
            return found
        # Ctrl-C could not end a wait for another process, which may have been stopped.
        with cache.claim(key, Conditions(changed, ""), may_wait=False) as claim:
            claim.entry = claim.entry or build()
        return claim.entry
