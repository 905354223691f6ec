"""What ``Header`` needs of a host, and which of its types stands for which in C++."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..cache import keys
from ..host.header import Entity, Header
from ..host.numba_core import toolkit
from . import calls, values
from .queries import Queries
from .resolution import RefusalError
from .values import Address, Complex, Enum, Named, Object, Pointer, Scalar, Unknown, Vector, View

Path = tuple[int, ...]
"""The indexes that lead into nested tuples."""


class Method(NamedTuple):
    owner: Any
    """The host's type of the object, which is also the value of the bound method."""
    name: str


Meaning = Named | Pointer | Vector | View | Method | Entity | Callable[..., object]


class CxxType:
    """Is the base of a host's type for all that comes from a header.

    Only objects keep this type after inference. The rest become the host's own types.
    """

    dialect: "Dialect"

    def __init__(self, header: Any, meaning: Meaning) -> None:
        self.header, self.meaning = header, meaning
        if isinstance(meaning, Method):
            title = f"method {meaning.name} of {meaning.owner}"
        elif isinstance(meaning, Named | Pointer | Vector | View):
            title = f"C++ {values.describe(meaning)}"
        else:
            title = f"C++ {meaning.text}" if isinstance(meaning, Entity) else meaning.__name__
        super().__init__(title)  # type: ignore[call-arg]

    @property
    def key(self) -> object:
        return self.header, self.meaning

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"cxx{keys.digest(str(self), self.header._digest if self.header else '')[:16]}", ()

    def unify(self, context: Any, other: Any) -> Any:
        """Return the type of a variable that holds either, if there is one."""
        ours, theirs = self.meaning, getattr(other, "meaning", None)
        if isinstance(theirs, Unknown):
            return self
        if isinstance(ours, Unknown):
            return self.dialect.types.unliteral(other)
        if isinstance(ours, Object | Pointer) and type(theirs) is type(ours):
            ours = dataclasses.replace(ours, is_const=ours.is_const or theirs.is_const)
            theirs = dataclasses.replace(theirs, is_const=ours.is_const)
        if isinstance(ours, Named) and isinstance(theirs, Named):
            is_guess = not (ours.traits.digest and theirs.traits.digest)
            theirs = dataclasses.replace(theirs, traits=ours.traits) if is_guess else theirs
        if ours == theirs:  # two headers can have the same class
            header = min(self.header, other.header, key=lambda header: header._digest)
            return self.dialect.cxx(header, ours)
        erased = self.dialect.erased
        if isinstance(ours, Enum):
            return context.unify_pairs(erased(self), erased(other))
        is_plain = isinstance(ours, Pointer | Vector) and theirs is None
        return self if is_plain and erased(self) == other else None


class Emitter(Protocol):
    """Writes a host's IR. An address is an untyped pointer, and a `kind` is a host's type."""

    def lower(self, result: Any, expression: Any) -> Any:
        """Do what the host's own lowering would do with the value of ``expression.emit(self)``."""

    def items(self, kind: Any, value: Any) -> list[Any]:
        """Return the items of a tuple. For an array, they are its address and then its extents."""

    def slot(self, size: int, alignment: int) -> Any:
        """Return the address of new room in the function's frame."""

    def define_callback(self, symbol: str, dispatcher: Any, signature: Any) -> None:
        """Define a function for C++ to call. It ends the thread if the device function raises."""

    def read(self, variable: Any) -> Any: ...
    def pack(self, kind: Any, items: Sequence[Any]) -> Any: ...
    def copy(self, target: Any, source: Any, size: int, alignment: int) -> None: ...
    def store(self, kind: Any, value: Any, address: Any) -> None: ...
    def load(self, kind: Any, address: Any) -> Any: ...
    def call(self, symbol: str, addresses: Sequence[Any]) -> None: ...
    def link(self, item: object) -> None: ...


def words(size: int, alignment: int) -> tuple[int, int]:
    """Return the number and the bits of the words in which an object's bytes are moved."""
    width = min(alignment, 4)  # words wider than a float would have to be packed and unpacked
    return size // width, 8 * width


class Session:
    """Holds what is known while one kernel and its device functions are compiled."""

    def __init__(self, host: toolkit.Toolkit, flags: object, gpu: tuple[int, int]) -> None:
        self.flags, self.gpu, self.is_looking_ahead = flags, gpu, False
        self.about = functools.cache(lambda header: Queries(header._source, host, gpu))
        self.rejections: dict[str, tuple[str, Callable[[], str]]] = {}
        """For each message, the log and the advice that it gets if inference ends with it."""
        self.could_inline: list[tuple[object, ...]] = []
        """The Python function and the types of each call that is being compiled, if it could."""
        self.must_inline: set[object] = set()
        """Those of them that turned out to need it."""


@dataclasses.dataclass(eq=False)
class Dialect:
    toolkit: toolkit.Toolkit
    target: Any
    """It has the typing context and the target context."""
    cxx: type[CxxType]
    emitter: Callable[[Any], Emitter]
    vectors: Mapping[str, Any]
    """The host's vector types, by names such as ``float32x3``."""
    compiler_class: Callable[[Any], Any]
    """It gives the pipeline with which a dispatcher compiles."""

    def __post_init__(self) -> None:
        self.cxx.dialect = self
        self.types, self.ir = self.module("types"), self.module("core.ir")
        self.typing_error = self.module("core.errors").TypingError
        self._hosts: dict[Any, Any] = {None: self.types.none, Pointer(None): self.types.voidptr}
        self._hosts[Complex("float32")] = self.types.complex64
        self._hosts[Complex("float64")] = self.types.complex128
        for dtype in values.USUAL_SPELLINGS:
            self._hosts[Scalar(dtype)] = getattr(self.types, dtype.replace("bool", "boolean"))
        for name, kind in self.vectors.items():
            if not name.startswith("float16"):
                self._hosts[Vector(name[:-2], int(name[-1]))] = kind
        self._plain: dict[Any, values.Plain | None] = {t: value for value, t in self._hosts.items()}
        self.demands: dict[object, set[Any]] = {}
        """What the functions that were compiled by themselves ask of their callers."""
        self._latest: Session | None = None

    def module(self, name: str) -> Any:
        return importlib.import_module(f"{self.toolkit.package}.{name}")

    @property
    def session(self) -> Session:
        """Return the session of the outermost compile. The thread must hold the host's lock."""
        flags = next(iter(self.module("core.targetconfig").ConfigStack()._stk._stack), object())
        gpu = toolkit.assumed_capability()
        assert gpu
        if not (self._latest and self._latest.flags is flags and self._latest.gpu == gpu):
            self._latest = Session(self.toolkit, flags, gpu)
        return self._latest

    def explain(self, error: Any) -> None:
        """Give a typing error the compiler's log and a way out, if it is about a rejected call."""
        for message, (log, advise) in self.session.rejections.items():
            if isinstance(error, self.typing_error) and message in str(error):
                error.log = log
                if (advice := advise()) not in str(error):
                    error.patch_message(str(error).replace(message, f"{message}\n{advice}"))

    def leaves(self, kind: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """Yield all that is not a tuple in a value of this type."""
        if isinstance(kind, self.types.BaseTuple):
            for index, item in enumerate(kind):
                yield from self.leaves(item, (*path, index))
        else:
            yield path, kind

    def meanings(self, kind: Any) -> list[Meaning]:
        """Return all that comes from a header in a value of this type."""
        if isinstance(kind, self.types.Optional):
            kind = kind.type
        return [leaf.meaning for _, leaf in self.leaves(kind) if isinstance(leaf, CxxType)]

    def erased(self, kind: Any) -> Any:
        """Return the type in which the host holds such a value."""
        types = self.types
        if not self.meanings(kind):
            return kind
        if isinstance(kind, types.BaseTuple):
            items = [*map(self.erased, kind)]
            return types.BaseTuple.from_types(items, getattr(kind, "instance_class", None))
        match meaning := getattr(kind, "meaning", None):
            case Object() | None:
                return kind
            case Method():
                return self.erased(meaning.owner)
            case View():
                return types.Tuple([types.voidptr, *[types.int64] * meaning.ndim])
            case Unknown():
                return types.float32
            case Enum():
                return self._hosts[Scalar(meaning.dtype)]
            case Pointer(target) if target:
                return types.CPointer(self._hosts[target])
            case Address() | Pointer():
                return types.voidptr
        return self._hosts.get(meaning, types.none)

    def to_numba(self, header: Header, value: values.Plain | Named | View | None) -> Any:
        if value is None or isinstance(value, Scalar | Complex):
            return self._hosts[value]
        return self.cxx(header, value)

    def plain_type(self, kind: Any) -> Any:
        """Return the type whose data C++ gets."""
        kind = self.types.unliteral(kind)
        return kind.dtype if isinstance(kind, self.types.EnumMember) else kind

    def to_cxx(self, kind: Any) -> values.Leaf:
        types = self.types
        if isinstance(kind, CxxType) and isinstance(kind.meaning, Method):
            return self.to_cxx(kind.meaning.owner)
        if isinstance(kind, CxxType) and isinstance(kind.meaning, Named | Pointer | Vector | View):
            return kind.meaning
        if isinstance(kind, types.Dispatcher):
            return self._functor(kind.dispatcher)
        if isinstance(kind, types.NoneType):
            return values.NULL
        if isinstance(kind, types.Array):
            if kind.layout not in "CF":
                raise RefusalError(
                    f"C++ gets an array as a pointer to its first element, and {kind} is not "
                    "contiguous. Pass a contiguous array or slice, and in a signature write such "
                    "as float32[::1]."
                )
            return Pointer(self._target(kind.dtype), is_const=not kind.mutable)
        if plain := self._as_plain(kind):
            return plain
        raise RefusalError(
            f"{kind} has no C++ form. Pass numbers, contiguous arrays, pointers, tuples, vectors, "
            "C++ objects, None or device functions."
        )

    def _as_plain(self, kind: Any) -> values.Plain | None:
        if isinstance(kind, self.types.CPointer):
            return Pointer(self._target(kind.dtype))
        return self._plain.get(self.plain_type(kind))

    def _target(self, element: Any) -> values.Plain | None:
        """Return what a pointer points to. Numba aligns vectors less strictly, so they are void."""
        return None if isinstance(plain := self._as_plain(element), Vector) else plain

    def overloads(self, dispatcher: Any) -> dict[str, Any]:
        """Return a device function's signatures, by the symbols through which C++ calls them."""
        signatures = sorted((each.signature for each in dispatcher.overloads.values()), key=str)
        identity = dispatcher.py_func.__qualname__, id(dispatcher)
        return {calls.placeholder(identity, str(each)): each for each in signatures}

    def _functor(self, dispatcher: Any) -> values.Spelled:
        name, overloads = dispatcher.py_func.__qualname__, {}
        if dispatcher._can_compile or not dispatcher.targetoptions.get("device"):
            raise RefusalError(
                f"C++ can call {name} only as a device function with a signature. Decorate it such "
                'as @cuda.jit("float32(float32, float32)", device=True).'
            )
        for symbol, signature in self.overloads(dispatcher).items():
            parts = signature.return_type, *signature.args
            overloads[symbol] = [*map(self._as_plain, parts)]
            for part in signature.args if parts[0] == self.types.void else parts:
                if self._as_plain(part) is None:
                    raise RefusalError(
                        f"C++ cannot call {name}, whose signature has {part}. Use numbers, vectors "
                        "and CPointer."
                    )
        return values.functor(calls.placeholder(overloads), overloads)
