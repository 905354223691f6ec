"""What a bundle holds: replacing its kernels, and whether each would serve on this machine."""

import os
from collections.abc import Collection, Sequence

from .. import _startup
from .._version import __version__
from ..binaries.model import Arch
from ..cache import bundles, identity
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import Error
from ..host import hosts
from ..toolkit import architectures, libraries


def versions(host: str, *, is_portable: bool) -> dict[str, str]:
    """All that must be the same where a kernel is used. `host` is a folder in ``host/``."""
    found = {"numba_lto": f"{__version__} ({identity.own()[:32]})", **hosts.load(host).versions()}
    if not is_portable:
        linker = libraries.backend()
        found |= {
            "NVRTC": f"{libraries.nvrtc_version()} ({libraries.find('nvrtc').identity})",
            "libNVVM": f"({libraries.find('nvvm').identity})",
            "linker": f"{linker.version} ({linker.identity})",
        }
    return found


def replace(bundle: Folder, built: Sequence[Row], before: Collection[str]) -> None:
    """List the kernels `built`. `before` has the names of the entries from before that."""
    is_bundle = os.path.exists(marker := os.path.join(bundle.root, bundles.MARKER))
    old = bundles.rows_of(bundle.root) if is_bundle and os.path.getsize(marker) else []
    rows = {row.place: row for row in (*old, *built)}
    if built:
        bundles.mark(bundle.root, rows.values())
    unused = {name for row in old for name in row.entries} | (bundle.names() - {*before})
    for name, entry in bundle.read([*unused.difference(*(row.entries for row in rows.values()))]):
        if "keys" not in entry.notes:  # those explain a miss
            bundle.remove(name)


def obstacle(bundle: Folder, row: Row, gpu: Arch | None) -> str | None:
    """Why this build would not serve here, even for an unchanged program."""
    if len(dict(bundle.read(row.entries))) < len(row.entries):
        return "one of its entries is missing or damaged"
    if row.host not in _startup.WATCHED.values():
        return "it is for a host that this numba_lto does not know"
    try:
        here = versions(row.host, is_portable=row.is_portable)
    except (Error, ImportError) as error:
        return str(getattr(error, "message", error)).rstrip(".")
    if other := [name for name in row.versions if row.versions[name] != here.get(name)]:
        return "this machine has " + ", ".join(f"{n} {short(here.get(n, ''))}" for n in other)
    arch = Arch.parse(row.arch)
    return f"its code does not run on {gpu}" if gpu and not (arch and arch.runs_on(gpu)) else None


def current_gpu(row: Row) -> Arch | None:
    try:
        capability = hosts.load(row.host).current_capability()
    except (Error, ImportError, StopIteration):
        return None
    return architectures.of_device(capability) if capability else None


def short(version: str) -> str:
    """With only the start of its identity."""
    number, _, long = version.rpartition("(")
    return f"{number}({long.split()[-1][:8].rstrip(')')})" if _ else version
