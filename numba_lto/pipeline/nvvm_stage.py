"""The NVVM stage: a kernel's IR to LTO-IR or PTX."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..binaries import arithmetic
from ..binaries.model import Kind
from ..cache import keys
from ..cache.entry import Entry
from ..cache.layers import Cache
from ..errors import ToolchainError, _NvvmError
from ..process import activity
from ..process.workers import pool
from ..toolkit import libraries, nvvm
from ..toolkit.result import Result
from .request import BuildRequest, Input


class _Notes(NamedTuple):
    log: str


class KernelCode(NamedTuple):
    images: list[Input]
    log: str


def compile_kernel(request: BuildRequest, cache: Cache, *, lto: bool) -> KernelCode:
    assert request.ir
    options = request.options
    modules = [module.encode() for module in request.ir.modules]
    flags = (
        f"-opt={options.nvvm_level}",
        f"-arch={request.target.ir_arch.virtual}",
        *(["-g"] if options.debug else []),
        *(["-gen-lto"] if lto else []),
        *(arithmetic.as_options(arithmetic.FAST) if options.fastmath else []),
    )
    library = libraries.find("nvvm")
    libdevice = request.environment.libdevice
    if libdevice is None:
        raise ToolchainError(
            f"libdevice was not found. To install it: {libraries.INSTALL_TOOLKIT}."
        )
    identity = libdevice_identity(libdevice)
    parts = {
        "IR": keys.digest(*modules),
        "options": repr(flags),
        "libNVVM": library.identity,
        "libdevice": identity,
    }

    def build() -> Entry:
        # PTX with full debug information can hold only one compile unit.
        groups = [[module] for module in modules] if options.debug and not lto else [modules]
        outputs, log = [], ""
        activity.count("nvvm")
        for group in groups:
            job = functools.partial(_run, library, group, flags, libdevice, identity)
            result, printed = pool.run(job, f"compiling the kernel {request.name}")
            log += result.log + printed
            if result.output is None:
                message = f"NVVM could not compile the kernel {request.name} ({result.status})."
                raise _NvvmError(message, log)
            outputs.append(result.output)
        return Entry(tuple(outputs), _Notes(log)._asdict())

    entry = cache.fetch(keys.Key("nvvm", request.name, parts), build)
    kind = Kind.LTOIR if lto else Kind.PTX
    images = [Input("<kernel>", kind, data, builtin=True, made_by="nvvm") for data in entry.blobs]
    return KernelCode(images, entry.notes_as(_Notes).log)


@functools.cache
def libdevice_identity(path: str) -> str:
    return keys.digest(_read(path))


@functools.cache
def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise ToolchainError(f"libdevice cannot be read: {error}. Install it again.") from None


def _run(
    library: libraries.Library,
    modules: Sequence[bytes],
    flags: Sequence[str],
    libdevice: str,
    identity: str,
) -> Result:
    if libdevice_identity(libdevice) != identity:
        raise ToolchainError(f"{libdevice} changed while this program ran. Restart the program.")
    return nvvm.compile_modules(library, modules, flags, _read(libdevice))
