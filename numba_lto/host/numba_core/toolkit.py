"""The toolkit's files as a host finds them, and the GPU that its front end compiles for."""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ...binaries.model import Arch
from ...cache import layers
from ...errors import ToolchainError
from ...kernels import decorated
from ...pipeline import inputs, nvrtc_stage
from ...pipeline.request import BuildRequest, Environment, Input, Options, Target
from ...toolkit import architectures, headers, libraries, remedies
from ...toolkit.architectures import Capability
from ..source import SourceText
from . import linkables, stock_errors


class _Thread(threading.local):
    host: str | None = None
    capability: tuple[int, int] | None = None


_thread = _Thread()


def assume_always(capability: tuple[int, int]) -> None:
    """Take the device to be one of this kind from now on. A builder has no other."""
    _Thread.capability = _thread.capability = capability


@contextmanager
def assuming(host: str, capability: tuple[int, int]) -> Iterator[None]:
    """Have this host's front end, on this thread, take the device to be one of this kind."""
    previous = compiling_host(), assumed_capability()
    _thread.host, _thread.capability = host, capability
    try:
        yield
    finally:
        _thread.host, _thread.capability = previous


def compiling_host() -> str | None:
    """Return the folder of the host whose front end this thread is running."""
    return _thread.host


def assumed_capability() -> tuple[int, int] | None:
    return _thread.capability


class Toolkit:
    def __init__(self, package: str) -> None:
        """Find the files as the copy of Numba in `package` does."""
        self.package = package
        self.devices = importlib.import_module(f"{package}.cudadrv.devices")
        self._nvrtc = importlib.import_module(f"{package}.cudadrv.nvrtc")
        cuda_paths = importlib.import_module(f"{package}.cuda_paths")
        self._home = os.path.dirname(str(cuda_paths.__file__))
        # The public get_cuda_paths() looks up six things at once, which a warm start would feel.
        self.cuda_include_dir = functools.cache(lambda: cuda_paths._get_include_dir().info)
        self.libdevice_path = functools.cache(lambda: cuda_paths._get_libdevice_path().info)
        self._static_folder = functools.cache(lambda: cuda_paths._get_static_cudalib_dir().info)
        self.files = functools.cache(self._find_files)

    def bare_request(self, name: str, arch: Arch, options: Options) -> BuildRequest:
        target, environment = self.target(arch), self.environment()
        return BuildRequest(name, target, options, environment, device_runtime=self._cudadevrt)

    def target(self, arch: Arch) -> Target:
        return Target(arch, self._ir_arch)

    def _ir_arch(self, arch: Arch) -> Arch:
        libraries.supported_architectures()  # loads NVRTC, or says how to install it
        return Arch.parse(self._nvrtc.get_arch_option(*arch.capability, arch.suffix)) or arch

    def environment(self) -> Environment:
        extra = getattr(self._nvrtc.config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", "") or ""
        variable = os.environ.get("NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS", "")
        if variable != self._nvrtc.NVRTC_EXTRA_SEARCH_PATHS:  # the hosts read it only at import
            extra += os.pathsep + variable
        return Environment(
            self.files,
            tuple(os.path.abspath(path) for path in dict.fromkeys(extra.split(os.pathsep)) if path),
            tuple(decorated.declared_names),
        )

    def _find_files(self) -> tuple[str | None, tuple[str, ...]]:
        own = os.path.join(self._home, "include", str(libraries.nvrtc_version().major))
        runtime = os.path.join(self._home, "memory_management")
        folders = own, *headers.folders(self.cuda_include_dir()), runtime
        return self.libdevice_path(), tuple(dict.fromkeys(filter(None, folders)))

    def cudadevrt_path(self) -> str:
        name = "cudadevrt.lib" if os.name == "nt" else "libcudadevrt.a"
        return os.path.join(self._static_folder() or "", name)

    def _cudadevrt(self) -> Input:
        path = self.cudadevrt_path()
        if not os.path.isabs(path) or not os.path.isfile(path):
            major, beside = libraries.nvrtc_version().major, libraries.find("nvrtc").path
            command = remedies.install_command("cudadevrt", major, beside, ">=12.9")
            raise ToolchainError(
                f"Cooperative groups and child launches need {os.path.basename(path)}, which was "
                f"not found. To install it: {command}"
            )
        return linkables.shared(inputs.from_file(path, builtin=True))

    def stock_errors(self) -> AbstractContextManager[None]:
        return stock_errors.also_as(sys.modules[f"{self.package}.cudadrv"])

    def prepare_to_link(self) -> None:
        if libraries.backend().library is None:
            self.devices.get_context()  # the driver's linker needs one

    def compile_with_nvrtc(
        self,
        stock: Callable[..., object],
        src: object,
        name: str,
        cc: Capability,
        ltoir: bool = False,
        lineinfo: bool = False,
        debug: bool = False,
    ) -> object:
        """Take over a host's own call of NVRTC, which would lose what is known of a source."""
        from cuda.core import ObjectCode

        if not isinstance(src, SourceText):
            return stock(src, name, cc, ltoir, lineinfo, debug)
        options = Options(lto=bool(ltoir), lineinfo=bool(lineinfo), debug_sources=bool(debug))
        request = self.bare_request("the module", architectures.from_tuple(cc), options)
        with self.stock_errors():
            compiled = nvrtc_stage.compile_source(src.input, request, layers.current())
        compiled.warn_once()
        wrap = ObjectCode.from_ltoir if ltoir else ObjectCode.from_ptx
        return wrap(compiled.code.data, name=name), compiled.log
