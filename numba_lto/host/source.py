"""``numba_lto.Source``: CUDA C++ with compiler options of its own. Pickles name this module."""

import io
import os
from collections.abc import Callable, Iterable, Mapping

from ..binaries.buffers import as_bytes
from ..binaries.model import Kind
from ..cxx import source_options
from ..cxx.source_options import NO_OPTIONS, SourceOptions
from ..errors import Error, _InputTypeError
from ..pipeline import inputs
from ..pipeline.request import Input
from . import hosts, switch
from .link_items import Linkable

_Path = str | os.PathLike[str]
_Callback = Callable[..., object] | None


class SourceText(str):
    """Keeps the options with the text where numba-cuda passes on only the text."""

    input: Input

    @classmethod
    def of(cls, source: Input) -> "SourceText":
        text = cls(source.data.decode(errors="replace"))
        text.input = source
        return text


class Source(Linkable):
    """A CUDA C++ file with compiler options of its own, for ``link=``.

    The file is read whenever a kernel that links it is compiled.

    Args:
        path: The .cu file.
        include_dirs: Folders to search for headers.
        defines: Maps each macro to its value, or to None for a bare ``-DNAME``.
        std: The C++ standard, such as ``"c++20"`` or ``20``.
        fastmath: Whether to use fast maths. The kernel's ``fastmath`` does not reach a source.
        options: Other options of the compiler.
        compiler: ``"nvrtc"``, or ``"nvcc"`` for code that needs a host compiler, such as Thrust.
        setup_callback: Is called with the module after it is loaded, as for ``cuda.CUSource``.
        teardown_callback: Is called before the module is unloaded.
        nrt: Whether the code calls Numba's runtime, as for ``cuda.CUSource``.

    Example::

        library = numba_lto.Source("src/block.cu", include_dirs=["include"], defines={"SIZE": 128})
        block_sum = cuda.declare_device("block_sum", "float32(float32)", link=library)
    """

    kind = "cu"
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
        compiler: str = "nvrtc",
        setup_callback: _Callback = None,
        teardown_callback: _Callback = None,
        nrt: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or "\n" in os.fspath(path):
            raise _InputTypeError("Source takes a path. For text, use Source.from_string.")
        self.path = inputs.absolute(os.fspath(path))
        self._options = source_options.parse(
            self.path, include_dirs, defines, std, fastmath, options, compiler=compiler
        )
        self._set_up(None, os.path.basename(self.path), setup_callback, teardown_callback, nrt)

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
        compiler: str = "nvrtc",
        setup_callback: _Callback = None,
        teardown_callback: _Callback = None,
        nrt: bool = False,
    ) -> "Source":
        """Make a source whose text is in memory.

        Args:
            text: The CUDA C++.
            name: What errors and line tables call it.
            headers: Maps the names in its ``#include`` lines to their text.

        The other arguments are those of `Source`.

        Example::

            source = numba_lto.Source.from_string(text, "op.cu", headers={"op.h": header_text})
        """
        self = cls.__new__(cls)
        self.path = None
        self._options = source_options.parse(
            name, include_dirs, defines, std, fastmath, options, headers, compiler=compiler
        )
        self._set_up(text, name, setup_callback, teardown_callback, nrt)
        return self

    def _set_up(
        self, text: object, name: str, setup: _Callback, teardown: _Callback, nrt: bool
    ) -> None:
        for what, callback in ("setup_callback", setup), ("teardown_callback", teardown):
            if callback and not callable(callback):
                raise TypeError(f"{what} must be callable")
        self._data, self._name, self.nrt = text, name, nrt
        self.setup_callback, self.teardown_callback = setup, teardown

    def _read(self) -> Input:
        if self.path:
            return inputs.from_file(self.path, Kind.SOURCE, self._options)
        text = self._data
        text = text.getvalue() if isinstance(text, io.StringIO | io.BytesIO) else text
        data = as_bytes(text, self.name)
        return inputs.from_bytes(data, Kind.SOURCE, self.name, None, self._options)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._name or "<unnamed-cu>"

    @property
    def data(self) -> str:  # type: ignore[override]
        if self._options == NO_OPTIONS:
            return SourceText.of(self._read())
        for host in hosts.activations():
            if not host.is_enabled() and host.source_class():
                cause = host.obstacle() or switch.why_off()
                raise Error(f"The options of {self!r} would be ignored, because {cause}")
        return SourceText.of(self._read())

    def __repr__(self) -> str:
        return f"Source({self.path or self.name!r})"
