"""Whether each kernel of a bundle would serve on this machine."""

from .. import _startup
from ..binaries.model import Arch
from ..cache import bundles
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import Error
from ..host import hosts
from ..kernels import portable, saving
from ..toolkit import architectures


def obstacle(bundle: Folder, row: Row, gpu: Arch | None) -> str | None:
    """Say why this build would not serve here, even for an unchanged program."""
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
    """Return the version with only the start of its identity."""
    number, _, long = version.rpartition("(")
    return f"{number}({long.split()[-1][:8].rstrip(')')})" if _ else version
