"""``numba_lto.Source``: CUDA C++ with compiler options of its own."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numba.cuda.cudadrv.linkable_code import CUSource

from ..binaries.model import Kind
from ..errors import Error, _InputTypeError
from ..pipeline import inputs, source_options
from ..pipeline.request import NO_OPTIONS, Input, SourceOptions
from . import switch

_Path = str | os.PathLike[str]
_Callback = Callable[[Any], object] | None


class SourceText(str):
    """Keeps the options with the text where numba-cuda passes on only the text."""

    input: Input


class Source(CUSource):
    """A .cu file, which is read whenever a kernel that links it is compiled.

    `defines` maps names to values, or to None for a bare ``-DNAME``. `fastmath` follows the
    kernel unless it is given. `options` are passed to NVRTC.
    """

    path: str | None
    _options: SourceOptions

    def __init__(
        self,
        path: _Path,
        include_dirs: Iterable[_Path] = (),
        defines: Mapping[str, object] | None = None,
        std: str | int | None = None,
        fastmath: bool | None = None,
        options: Iterable[str] = (),
        *,
        setup_callback: _Callback = None,
        teardown_callback: _Callback = None,
        nrt: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or "\n" in os.fspath(path):
            raise _InputTypeError("Source takes a path. For text, use Source.from_string.")
        self.path = inputs.absolute(os.fspath(path))
        self._options = source_options.parse(
            self.path, include_dirs, defines, std, fastmath, options
        )
        super().__init__(None, os.path.basename(self.path), setup_callback, teardown_callback, nrt)

    @classmethod
    def from_string(
        cls,
        text: str | bytes,
        name: str = "source.cu",
        headers: Mapping[str, str | bytes] | None = None,
        include_dirs: Iterable[_Path] = (),
        defines: Mapping[str, object] | None = None,
        std: str | int | None = None,
        fastmath: bool | None = None,
        options: Iterable[str] = (),
        *,
        setup_callback: _Callback = None,
        teardown_callback: _Callback = None,
        nrt: bool = False,
    ) -> "Source":
        """Source text in memory. `headers` maps the names in its ``#include`` lines to text."""
        self = cls.__new__(cls)
        self.path = None
        self._options = source_options.parse(
            name, include_dirs, defines, std, fastmath, options, headers
        )
        CUSource.__init__(self, text, name, setup_callback, teardown_callback, nrt)
        return self

    def _read(self) -> Input:
        if self.path:
            return inputs.from_file(self.path, Kind.SOURCE, self._options)
        data = inputs.as_bytes(super().data, self.name)
        return inputs.from_bytes(data, Kind.SOURCE, self.name, None, self._options)

    @property
    def data(self) -> str:
        if self._options != NO_OPTIONS and not switch.is_enabled():
            raise Error(
                f"The options of {self!r} would be ignored, because numba_lto is off. "
                "Set NUMBA_CUDA_ENABLE_PYNVJITLINK=1, or call numba_lto.enable()."
            )
        found = self._read()
        text = SourceText(found.data.decode(errors="replace"))
        text.input = found
        return text

    def __repr__(self) -> str:
        return f"Source({self.path or self.name!r})"
