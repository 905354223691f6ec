"""What a bundle holds: replacing its kernels, and whether each would serve on this machine."""

import os
from collections.abc import Sequence

from .. import _startup
from ..binaries.model import Arch
from ..cache import bundles
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import CacheError, Error
from ..host import hosts
from ..kernels import portable, saving
from ..toolkit import architectures


def update(bundle: Folder, draft: Folder, built: Sequence[Row]) -> None:
    """Copy the kernels `built` from the draft, and drop those that they replace."""
    is_bundle = os.path.exists(marker := os.path.join(bundle.root, bundles.MARKER))
    old = bundles.rows_of(bundle.root) if is_bundle and os.path.getsize(marker) else []
    places, needed = {row.place for row in built}, {name for row in built for name in row.entries}
    for name, entry in draft.read([*draft.names()]):
        if name in needed or "keys" in entry.notes:  # those explain a miss
            bundle.put(name, entry)
    if error := draft.write_error or bundle.write_error:
        raise CacheError(f"{bundle.root} cannot be written: {error}")
    rows = [*(row for row in old if row.place not in places), *built]
    bundles.mark(bundle.root, rows)
    replaced = {name for row in old for name in row.entries} & bundle.names()
    for name in replaced.difference(*(row.entries for row in rows)):
        bundle.remove(name)


def obstacle(bundle: Folder, row: Row, gpu: Arch | None) -> str | None:
    """Why this build would not serve here, even for an unchanged program."""
    if len(dict(bundle.read(row.entries))) < len(row.entries):
        return "one of its entries is missing or damaged"
    if row.host not in _startup.WATCHED.values():
        return "it is for a host that this numba_lto does not know"
    try:
        here = saving.versions(row.host, is_portable=row.is_portable)
    except (Error, ImportError) as error:
        return str(getattr(error, "message", error)).rstrip(".")
    here[bundles.CUDA] = release = row.versions.get(bundles.CUDA, "")
    if cause := portable.driver_obstacle(release):
        return cause
    if other := [name for name in row.versions if row.versions[name] != here.get(name)]:
        return "this machine has " + ", ".join(f"{n} {short(here.get(n, ''))}" for n in other)
    arch = Arch.parse(row.arch)
    return f"its code does not run on {gpu}" if gpu and arch and not arch.runs_on(gpu) else None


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
