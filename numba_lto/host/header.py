"""``numba_lto.Header``: C++ functions and classes that kernels call with no wrapper."""

import functools
import importlib.util
import os
import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _startup
from ..binaries.buffers import as_bytes
from ..binaries.model import Kind
from ..cache import keys
from ..cxx import source_options
from ..cxx.source_options import SourceOptions
from ..errors import Error, SettingError, _InputTypeError
from ..header import expressions
from ..pipeline import inputs
from ..pipeline.request import Input
from .numba_core import toolkit

if TYPE_CHECKING:
    import numpy as np

_Path = str | os.PathLike[str]
_Callback = Callable[..., object] | None


class _Contents(NamedTuple):
    name: str
    path: str | None
    text: bytes
    """The header itself, or the line that includes it."""
    options: SourceOptions
    setup_callback: _Callback
    teardown_callback: _Callback
    nrt: bool


class Header:
    """A C++ header, whose functions and classes a kernel can use with no wrapper and no ``link=``.

    Nothing is read or compiled until a kernel that uses it is compiled.

    Args:
        path: A file, or a name in angle brackets that is looked for in `include_dirs` and in the
            toolkit, such as ``"<cub/block/block_reduce.cuh>"``.

    The other arguments are those of `Source`.

    Example::

        shapes = numba_lto.Header("include/shapes.cuh", std="c++20")
        grow = shapes.function("shapes::grow")

        @cuda.jit
        def kernel(a):
            a[0] = grow(a[1])
    """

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
        if not isinstance(path, str | os.PathLike) or re.search("[\n\r\0]", os.fsdecode(path)):
            raise _InputTypeError(
                "Header takes a path or a <name>. For text, use Header.from_string."
            )
        name, file = os.fsdecode(path), None
        if re.fullmatch(r"<[^<>]+>", name):
            spelling = name
        else:
            file = inputs.absolute(name)
            name = os.path.basename(file)
            spelling = f'"{name}"'
            if '"' in name:
                raise SettingError(f"C++ cannot include {file}, whose name has a quote. Rename it.")
        parsed = source_options.parse(
            file or name, include_dirs, defines, std, fastmath, options, compiler=compiler
        )
        line = os.fsencode(f"#include {spelling}")
        self._fill(_Contents(name, file, line, parsed, setup_callback, teardown_callback, nrt))

    @classmethod
    def from_string(
        cls,
        text: str | bytes,
        name: str = "header.cuh",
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
    ) -> "Header":
        """Return a header whose text is in memory.

        Args:
            text: The C++.
            name: What errors and line tables call it.
            headers: Maps the names in its ``#include`` lines to their text.

        The other arguments are those of `Source`.

        Example::

            text = "template <class T> __device__ T twice(T x) { return x + x; }"
            twice = numba_lto.Header.from_string(text).function("twice")
        """
        parsed = source_options.parse(
            name, include_dirs, defines, std, fastmath, options, headers, compiler=compiler
        )
        data = inputs.from_bytes(as_bytes(text, name), Kind.SOURCE, name).data
        self = cls.__new__(cls)
        self._fill(_Contents(name, None, data, parsed, setup_callback, teardown_callback, nrt))
        return self

    def _fill(self, contents: _Contents) -> None:
        if any(flag.endswith(("std=c++03", "std=c++11")) for flag in contents.options.flags):
            raise SettingError(f'{contents.name}: a Header needs std="c++14" or later.')
        self._contents = contents

    def function(self, name: str) -> "Function":
        """Return a function, a template or a set of overloads, for kernels to call.

        C++ picks the overload and the type of the result from the arguments of each call.

        Args:
            name: A name such as ``"shapes::grow"`` or ``"shapes::scale<3>"``, or an expression in
                which ``$0``, ``$1`` and so on are the arguments.

        Example::

            block_sum = numba_lto.Header("<cub/block/block_reduce.cuh>").function(
                "cub::BlockReduce<decltype($0), 128>().Sum($0)"
            )
        """
        return Function(self, expressions.check(name, f"{self!r}.function"))

    def type(self, name: str) -> "Class":
        """Return a class or an instance of a class template, for kernels to construct.

        A kernel can use the object's methods, public fields and operators, and pass it to C++ and
        to device functions. Static members are attributes of the class, and its ``dtype`` is the
        NumPy dtype of its objects. It must have no destructor and no virtual functions.

        Args:
            name: Such as ``"shapes::Mean"`` or ``"shapes::Window<float, 8>"``.

        Example::

            Mean = shapes.type("shapes::Mean")

            @cuda.jit
            def kernel(a):
                m = Mean(a[1])
                m.add(a[2])
                a[0] = m.get()
        """
        text = expressions.check(name, f"{self!r}.type")
        if expressions.argument_count(text):
            raise SettingError(f"{self!r}.type takes the name of a class, and {name!r} has a $.")
        _classes.setdefault(self, {})[text] = None
        return Class(self, text)

    def _source(self, generated: str) -> Input:
        """Return the header followed by generated code, as a source to compile."""
        name, path, text, options, *_ = self._contents
        if path:
            inputs.read_file(path, Kind.SOURCE)  # or the search would go on to a namesake
            name += ".cu"  # the header's own name would lead back to this text
        elif name.startswith("<"):
            name = f"{os.path.basename(name.strip('<>'))}.cu"
        data = b"%b\n\n%b" % (text, generated.encode(errors="surrogateescape"))
        return Input(name, Kind.SOURCE, data, path, options)

    @functools.cached_property
    def _digest(self) -> str:
        """Hash all but its folders, which differ from one machine to the next."""
        name, path, text, options, *_ = self._contents
        options = replace(options, include_dirs=("",) * len(options.include_dirs))
        return keys.digest(os.path.basename(name), repr((bool(path), options)), text)

    def _without_callbacks(self) -> "Header":
        copy = Header.__new__(Header)
        copy._fill(self._contents._replace(setup_callback=None, teardown_callback=None))
        return copy

    def _first_equal(self) -> "Header":
        """Return the one that stands for all equal headers. Pickling makes such copies."""
        return _in_use.setdefault(self, weakref.ref(self))() or self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Header) and self._contents == other._contents

    def __hash__(self) -> int:
        return hash(self._contents[:3])

    def __repr__(self) -> str:
        return f"Header({self._contents.path or self._contents.name!r})"


_in_use: weakref.WeakKeyDictionary[Header, weakref.ref[Header]] = weakref.WeakKeyDictionary()
_classes: weakref.WeakKeyDictionary[Header, dict[str, None]] = weakref.WeakKeyDictionary()
"""The names that were given to `Header.type`, whose layouts one parse can tell."""


@dataclass(frozen=True, repr=False)
class Entity:
    """Something in a header that a kernel can call."""

    header: Header
    text: str

    @property
    def _numba_type_(self) -> object:
        """Give Numba the object's type. Only then is our part of the host imported."""
        if not (host := toolkit.compiling_host()):
            raise _only_in_kernels(repr(self))
        return _startup.host_module(host, "header").CxxType(self.header, self)

    def __repr__(self) -> str:
        return f"{self.header!r}.{'type' if isinstance(self, Class) else 'function'}({self.text!r})"

    def __call__(self, *arguments: object) -> Any:
        raise _only_in_kernels(repr(self))


def _only_in_kernels(what: str) -> Error:
    return Error(
        f"{what} can only be called in a kernel or device function, with numba_lto on (set "
        "NUMBA_CUDA_ENABLE_PYNVJITLINK=1, or call numba_lto.enable()). It does not run on the CPU "
        "or in the simulator."
    )


class Function(Entity):
    """What `Header.function` returns."""


class Class(Entity):
    """What `Header.type` returns."""

    @property
    def dtype(self) -> "np.dtype[Any]":
        """Return the NumPy dtype that has the class's size, and its public fields at their offsets.

        The rest of the class is kept as bytes. This needs no GPU, and is cached.
        """
        from ..header import dtypes, queries

        folder = next(iter(_startup.imported_hosts()), None)
        folder = folder or ("mlir" if importlib.util.find_spec("numba") is None else "numba_cuda")
        host = _startup.host_module(folder, "targets").TOOLKIT
        about = queries.Queries(self.header._source, host, dtypes.CAPABILITY)
        return dtypes.of_class(self.text, [*_classes.get(self.header, ())], about)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Return a static member, which only a kernel can do."""


def view(array: object, cls: Class) -> Any:
    """Give a kernel the objects in an array, in place.

    An element of the view is that object, and assigning to one copies into it. C++ gets the view
    as a pointer to the first.

    Args:
        array: A contiguous array whose dtype is ``cls.dtype``.
        cls: A class from `Header.type`.

    Example::

        @cuda.jit
        def move(records):
            ball = numba_lto.view(records, Ball)[cuda.grid(1)]
            ball.centre += ball.speed

        move[8, 128](cuda.to_device(np.zeros(1024, Ball.dtype)))
    """
    raise _only_in_kernels("numba_lto.view")


def shared(cls: Class, count: int | None = None) -> Any:
    """Give a kernel an object in shared memory, or a view of several.

    As with ``__shared__``, they are not constructed.

    Args:
        cls: A class from `Header.type`.
        count: The number of objects, which must be a constant.

    Example::

        @cuda.jit
        def kernel(a):
            total = Reduce(numba_lto.shared(Storage)).Sum(a[cuda.threadIdx.x])
    """
    raise _only_in_kernels("numba_lto.shared")
