"""``numba_lto.Linker``, which takes the place of numba-cuda's."""

import os
import warnings
from collections.abc import Callable, Iterable

from cuda.core import ObjectCode
from numba.cuda.core import config
from numba.cuda.cudadrv import driver

from ...binaries import reader
from ...binaries.model import Kind, Malformed
from ...cache import layers
from ...cxx import source_options
from ...errors import Error
from ...pipeline import inputs, nvrtc_stage
from ...pipeline.link.stage import Link, left_out
from ...pipeline.request import BuildRequest, Input, Options
from ...toolkit import architectures
from ...toolkit.architectures import Capability
from ..numba_core.linkables import from_data, kind_of
from ..source import SourceText
from . import targets
from .adapter import HOST


class Linker(driver._Linker):
    """numba-cuda's linker with the same methods, on numba_lto's checks, workers and cache.

    Args:
        max_registers: The most registers that a thread may use.
        lineinfo: Whether to keep line tables.
        cc: The compute capability, such as ``(9, 0)``. If it is given, no GPU is needed.
        lto: Whether to optimise at link time.
        additional_flags: Other options of nvJitLink.

    Example::

        linker = numba_lto.Linker(cc=(9, 0), lto=True)
        linker.add_file_guess_ext("kernel.cu")
        linker.add_file_guess_ext("libops.a")
        cubin = linker.complete().code
    """

    def __init__(
        self,
        max_registers: int | None = None,
        lineinfo: bool = False,
        cc: Capability | None = None,
        lto: bool | None = None,
        additional_flags: Iterable[str] | None = None,
    ) -> None:
        cc = cc or targets.current_capability()
        super().__init__(max_registers, lineinfo, cc, lto, additional_flags)
        self._inputs: dict[str, Input] = {}
        self._logs: tuple[str, str] | None = None

    def _request(self) -> BuildRequest:
        flags = source_options.words(self.additional_flags, "additional_flags")
        if self.lineinfo and "-lineinfo" not in flags:
            flags += ("-lineinfo",)
        options = Options(
            lto=bool(self.lto),
            lineinfo=bool(self.lineinfo),
            max_registers=self.max_registers,
            # numba-cuda passes -ptx here and then calls get_linked_ptx, which implies it.
            link_options=tuple(flag for flag in flags if flag != "-ptx"),
        )
        arch = architectures.from_tuple(self.cc)
        return targets.TOOLKIT.bare_request("the module", arch, options)

    def _add(self, read: Callable[[], Input], ignore_nonlto: bool = False) -> None:
        with HOST.stock_errors():
            item = read()
            identity = item.digest
            if item.kind is Kind.SOURCE:
                compiled = nvrtc_stage.compile_source(item, self._request(), layers.current())
                compiled.warn_once()
                item, identity = compiled.code, compiled.identity
                if config.DUMP_ASSEMBLY and item.kind is Kind.PTX:
                    print(f"ASSEMBLY {item.name}".center(80, "-"), item.data.decode(), sep="\n")
            elif ignore_nonlto and not _may_have_ltoir(item):
                warnings.warn(left_out(item), stacklevel=3)
                return
        self._inputs.setdefault(identity, item)

    def add_file_guess_ext(self, path_or_code: object, ignore_nonlto: bool = False) -> None:
        """Add a path or a ``LinkableCode``. Its content decides its kind, then its extension."""
        self._add(lambda: HOST.read(path_or_code), ignore_nonlto)

    def add_file(self, path: str | os.PathLike[str], kind: object) -> None:
        self._add(lambda: inputs.from_file(os.fspath(path), kind_of(kind, os.fspath(path))))

    def add_data(self, data: object, kind: object, name: str) -> None:
        self._add(lambda: from_data(data, kind_of(kind, name), name))

    def add_cu_file(self, path: str | os.PathLike[str]) -> None:
        self.add_file(path, "cu")

    def add_cu(self, cu: object, name: str = "<cudapy-cu>") -> None:
        if isinstance(cu, SourceText):
            self._add(lambda: cu.input)
        else:
            self.add_data(cu, Kind.SOURCE, name)

    def add_ptx(self, ptx: object, name: str = "<cudapy-ptx>") -> None:
        self.add_data(ptx, Kind.PTX, name)

    def add_cubin(self, cubin: object, name: str = "<cudapy-cubin>") -> None:
        self.add_data(cubin, Kind.CUBIN, name)

    def add_ltoir(self, ltoir: object, name: str = "<cudapy-ltoir>") -> None:
        self.add_data(ltoir, Kind.LTOIR, name)

    def add_fatbin(self, fatbin: object, name: str = "<cudapy-fatbin>") -> None:
        self.add_data(fatbin, Kind.FATBIN, name)

    def add_object(self, obj: object, name: str = "<cudapy-object>") -> None:
        self.add_data(obj, Kind.OBJECT, name)

    def add_library(self, lib: object, name: str = "<cudapy-lib>") -> None:
        self.add_data(lib, Kind.ARCHIVE, name)

    def _link(self, *, to_ptx: bool) -> bytes:
        with HOST.stock_errors():
            try:
                targets.TOOLKIT.prepare_to_link()
                items = list(self._inputs.values())
                linked = Link(self._request(), items, (), layers.current(), to_ptx).run()
            except Error as error:
                self._logs = "", str(error)
                raise
        self._logs = linked.log, linked.error_log
        return linked.output

    def complete(self) -> ObjectCode:
        return ObjectCode.from_cubin(self._link(to_ptx=False))

    def get_linked_ptx(self) -> bytes:
        return self._link(to_ptx=True)

    def close(self) -> None:
        """Do nothing, since the worker has released the linker."""

    @property
    def info_log(self) -> str:
        return self._finished_logs()[0]

    @property
    def error_log(self) -> str:
        return self._finished_logs()[1]

    def _finished_logs(self) -> tuple[str, str]:
        if self._logs is None:
            raise ValueError("Not Initialized: the logs exist once the link has run.")
        return self._logs


def _may_have_ltoir(item: Input) -> bool:
    try:
        contents = reader.read(item.data)
    except Malformed:
        return True  # the link will say what is wrong
    return item.kind is Kind.LTOIR or any(code.kind is Kind.LTOIR for code in contents.codes)
