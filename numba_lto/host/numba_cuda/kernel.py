"""The objects that numba-cuda launches and inspects, made from a finished build."""

import dataclasses
import functools
import math
import threading

from cuda.core import ObjectCode
from numba.cuda import types, typing
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core import config
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv.driver import CudaPythonModule
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import _Kernel
from numba.cuda.memory_management.nrt import rtsys

from ...cache import layers
from ...errors import VersionMismatchError
from ...kernels import portable, prefetch, routes
from ...kernels.building import BuiltKernel
from ...pipeline.request import BuildRequest
from ...toolkit import architectures, libraries, remedies
from ...toolkit.architectures import Capability
from .adapter import HOST, Spec, link_kernel
from .lowering import Fresh, Lowered
from .targets import TOOLKIT

_Dim3 = tuple[int, int, int]


class KernelLibrary(CUDACodeLibrary):
    """Answers from the frozen request, so it is the same after a cache hit."""

    def __init__(self, kernel: BuiltKernel[Spec, Lowered]) -> None:
        lowered, options = kernel.lowered, kernel.spec.options
        arch = kernel.asked.request.target.arch
        self._entry_names: dict[Capability, str] = {}
        self._loading = threading.local()
        super().__init__(
            cuda_target.target_context.codegen(),
            options.py_func.__qualname__,
            lowered.entry_name,
            options.max_registers,
            options.lto,
            options.for_nvvm,
        )
        self._first, self._lowered = kernel, lowered
        self.use_cooperative = self.needs_cudadevrt = lowered.cooperative
        for item in dict.fromkeys([*lowered.found_links, *lowered.own_links]):  # callbacks' order
            self.add_linking_file(item)
        if lowered.fresh:
            self.referenced_objects = lowered.fresh.result.library.referenced_objects
        del self._module, self._linking_libraries  # the properties below answer instead
        self._finalized = True
        self._keep((*arch.capability, arch.suffix), kernel)

    @property
    def _entry_name(self) -> str:
        """Return the name in the cubin that this thread loads. A bundle has one for each GPU."""
        return getattr(self._loading, "name", self._first.lowered.entry_name)

    @_entry_name.setter
    def _entry_name(self, name: str) -> None:
        self._loading.name = name

    def front_end(self) -> Fresh:
        """Return the front end's result. After a hit, it runs only when this is called."""
        if self._lowered.skipped:
            self._lowered = self._lowered.skipped.run()
        assert self._lowered.fresh
        return self._lowered.fresh

    @functools.cached_property
    def _module(self) -> object:
        return self.front_end().result.library._module

    @functools.cached_property
    def _linking_libraries(self) -> object:
        return self.front_end().result.library._linking_libraries

    @property
    def llvm_strs(self) -> list[str]:
        """Return the IR, with Numba's own names unless a global has changed since the build."""
        fresh, built = self.front_end(), self._first.request.ir
        assert built
        return fresh.modules if self._lowered.ir == built else list(built.modules)

    def _request_for(self, cc: Capability | None) -> BuildRequest:
        target = TOOLKIT.target(architectures.from_tuple(self._ensure_cc(cc)))
        return dataclasses.replace(self._first.request, target=target)

    def _keep(self, cc: Capability, kernel: BuiltKernel[Spec, Lowered]) -> None:
        built, self._entry_names[cc] = kernel.built, kernel.lowered.entry_name
        if config.DUMP_ASSEMBLY:
            self.get_asm_strs(cc)
            if self._lto:
                self._dump("ASSEMBLY (AFTER LTO)", [self.get_lto_ptx(cc)])
        self._linkerinfo_cache[cc] = built.linked.log
        self._cubin_cache[cc] = ObjectCode.from_cubin(built.linked.output)

    def _dump(self, heading: str, texts: list[str]) -> None:
        print(f"{heading} {self.name}".center(80, "-"), *texts, "=" * 80, sep="\n")

    def _compile(self, cc: Capability | None, *, lto: bool) -> list[bytes]:
        with TOOLKIT.stock_errors():
            code, *_ = [  # a bundle that is being made needs it for each of its GPUs
                portable.unlinked_code(request, layers.current(), lto=lto)
                for request in (self._request_for(cc), *self._first.for_other_gpus)
            ]
        return [image.data for image in code.images]

    def get_asm_strs(self, cc: Capability | None = None) -> object:
        cc = self._ensure_cc(cc)
        if cc not in self._ptx_cache:
            if not self._first.report.hit:
                prefetch.expect_ptx(self._request_for(cc).target, layers.current())
            self._ptx_cache[cc] = [ptx.decode().strip() for ptx in self._compile(cc, lto=False)]
            if config.DUMP_ASSEMBLY:
                self._dump("ASSEMBLY", self._ptx_cache[cc])
        return self._ptx_cache[cc]

    def get_ltoir(self, cc: Capability | None = None) -> bytes:
        return self._compile(cc, lto=True)[0]

    def get_lto_ptx(self, cc: Capability | None = None) -> str:
        if not self._lto:
            raise RuntimeError("LTO is not enabled")
        with TOOLKIT.stock_errors():
            built = link_kernel(self._request_for(cc), layers.current(), to_ptx=True)
        return built.linked.output.decode()

    def get_cubin(self, cc: Capability | None = None) -> ObjectCode:
        cc = self._ensure_cc(cc)
        if cc not in self._cubin_cache:
            first, arch = self._first, architectures.from_tuple(cc)
            kernel, argtypes = first.spec.dispatcher, first.spec.argtypes
            again = routes.provide(HOST, kernel, argtypes, arch, is_launch=False, earlier=first)
            self._keep(cc, again)
        self._entry_name = self._entry_names[cc]
        return self._cubin_cache[cc]

    def _reduce_class(self) -> object:
        return CUDACodeLibrary


class Kernel(_Kernel):
    def __init__(self, built: BuiltKernel[Spec, Lowered]) -> None:
        lowered, options, argtypes = built.lowered, built.spec.options, built.spec.argtypes
        carveout = options.shared_memory_carveout
        restored = _Kernel._rebuild(
            cooperative=lowered.cooperative,
            name=lowered.entry_name,
            signature=typing.signature(types.void, *argtypes),
            codelibrary=KernelLibrary(built),
            debug=options.debug,
            lineinfo=options.lineinfo,
            call_helper=lowered.call_helper,
            extensions=options.extensions or [],
            shared_memory_carveout=None if carveout is None else self._parse_carveout(carveout),
            launch_config_sensitive=lowered.launch_config_sensitive,
        )
        self.__dict__ = vars(restored)
        del self._type_annotation  # the property below answers instead
        self.py_func, self.argtypes = options.py_func, argtypes
        self.launch_bounds = options.launch_bounds
        self.target_context = cuda_target.target_context
        self.objectmode = False
        self.environment = None
        self.lifted: list[object] = []
        self._referenced_environments: list[object] = []
        self._setup_lock = threading.RLock()
        if built.built.linked.syncs_grid and not lowered.cooperative:
            self._plain = Kernel.__new__(Kernel)
            self._plain.__dict__ = dict(vars(self))
            # On this kernel alone, so that no other launch pays for it.
            self.cooperative, self.launch = True, self._launch_cooperatively_if_it_fits

    def _launch_cooperatively_if_it_fits(
        self, args: object, griddim: _Dim3, blockdim: _Dim3, stream: object = 0, sharedmem: int = 0
    ) -> None:
        """Launch a grid that is too large in the plain way, since it may never reach the sync."""
        fits = math.prod(griddim) <= self.max_cooperative_grid_blocks(blockdim, sharedmem or 0)
        _Kernel.launch(self if fits else self._plain, args, griddim, blockdim, stream, sharedmem)

    @functools.cached_property
    def _type_annotation(self) -> object:
        return self._codelibrary.front_end().result.type_annotation

    @property
    def fndesc(self) -> object:
        return self._codelibrary.front_end().result.fndesc

    def initialize_once(self, mod: CudaPythonModule) -> None:
        # numba-cuda has one lock for all modules, so a callback could not compile a kernel.
        with self._setup_lock:
            if not mod.initialized:
                mod.setup()

    def bind(self) -> None:
        try:
            self._codelibrary.get_cufunc()
        except Exception as error:
            _explain_old_driver(error)
            raise
        if self.target_context.enable_nrt and config.CUDA_NRT_STATS:
            with global_compiler_lock:  # NRT's state has no lock of its own
                rtsys.ensure_allocated()
                rtsys.ensure_initialized()
        super().bind()

    def _reduce_class(self) -> object:
        return _Kernel


def _explain_old_driver(error: Exception) -> None:
    driver, linker = libraries.driver_version(), libraries.backend()
    if (
        driver
        and linker.version.major > driver.major
        and not isinstance(error, VersionMismatchError)
    ):
        raise VersionMismatchError(
            f"The driver supports CUDA {driver}, and cannot load code linked by {linker}: only a "
            f"newer minor version works. Upgrade the driver, or use a toolkit that it supports: "
            + remedies.install_toolkit(driver.major),
            str(error),
        ) from error
