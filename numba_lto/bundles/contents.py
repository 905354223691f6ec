"""What a bundle holds, and whether each of its kernels would serve on this machine."""

import itertools
import re
from collections.abc import Iterator

from .. import _startup
from ..binaries.model import Arch
from ..cache import bundles
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import CacheError, Error
from ..host import hosts
from ..kernels import portable, saving
from ..toolkit import architectures


def lines(path: str, gpu: Arch | None) -> Iterator[str]:
    rows = bundles.rows_of(path)
    if not rows:
        yield "  will not serve: it is empty, or from numba_lto 0.1. Build it again."
    for (name, which), builds in itertools.groupby(rows, lambda row: (row.name, row.which)):
        yield f"  {name}" + (f" ({which})" if which != name else "")
        for row in builds:
            kind = ", portable" if row.is_portable else ""
            yield f"    ({row.signature}) for {row.arch}{kind}"
            yield f"      built with {_short(row.versions)}"
            try:
                yield f"      serves here, on {_served(Folder(path, read_only=True), row, gpu)}"
            except (Error, ImportError) as error:
                yield f"      will not serve: {getattr(error, 'message', error)}".rstrip(".")


def _served(bundle: Folder, row: Row, gpu: Arch | None) -> str:
    """Name the GPU on which this build would serve an unchanged program, or raise why not."""
    if len(dict(bundle.read(row.entries))) < len(row.entries):
        raise CacheError("one of its entries is missing or damaged")
    if row.host not in _startup.WATCHED.values():
        raise CacheError("it is for a host that this numba_lto does not know")
    here = saving.versions(row.host, is_portable=row.is_portable)
    here[bundles.CUDA] = release = row.versions.get(bundles.CUDA, "")
    if cause := portable.driver_obstacle(release):
        raise CacheError(cause)
    if other := {n: here.get(n, "") for n in row.versions if row.versions[n] != here.get(n)}:
        raise CacheError(f"this machine has {_short(other)}")
    if not gpu and (capability := hosts.load(row.host).current_capability()):
        gpu = architectures.of_device(capability)
    if gpu and (arch := Arch.parse(row.arch)) and not arch.runs_on(gpu):
        raise CacheError(f"its code does not run on {gpu}")
    return str(gpu or "a GPU that its code runs on")


def _short(versions: dict[str, str]) -> str:
    """List the versions, with only the start of each identity."""
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return re.sub(r"\((?:[^()]* )?([^ ()]{1,8})[^ ()]*\)", r"(\1)", listed)
