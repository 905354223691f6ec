"""What ``Header`` needs of a host, and which of its types stands for which in C++."""

import abc
import dataclasses
import importlib
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..cache import keys
from ..host.header import Entity, Header
from ..host.numba_core import toolkit
from . import calls, values
from .resolution import RefusalError
from .session import Session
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


class Emitter(abc.ABC):
    """Writes a host's IR. An address is an untyped pointer, and a `kind` is a host's type."""

    def __init__(self, lowerer: Any) -> None:
        self.lowerer = lowerer

    @abc.abstractmethod
    def lower(self, result: Any, expression: Any) -> Any:
        """Do what the host's own lowering would do with the value of ``expression.emit(self)``."""

    @abc.abstractmethod
    def read(self, variable: Any) -> Any: ...

    @abc.abstractmethod
    def items(self, kind: Any, value: Any) -> list[Any]:
        """Return the items of a tuple. For an array, they are its address and then its extents."""

    @abc.abstractmethod
    def pack(self, kind: Any, items: Sequence[Any]) -> Any:
        """Return a tuple."""

    @abc.abstractmethod
    def slot(self, size: int, alignment: int) -> Any:
        """Return the address of new room in the function's frame."""

    @abc.abstractmethod
    def copy(self, target: Any, source: Any, size: int, alignment: int) -> None:
        """Copy the bytes of an object."""

    @abc.abstractmethod
    def store(self, kind: Any, value: Any, address: Any) -> None: ...

    @abc.abstractmethod
    def load(self, kind: Any, address: Any) -> Any: ...

    @abc.abstractmethod
    def call(self, symbol: str, addresses: Sequence[Any]) -> None: ...

    @abc.abstractmethod
    def link(self, item: object) -> None: ...

    @abc.abstractmethod
    def define_callback(self, symbol: str, dispatcher: Any, signature: Any) -> None:
        """Define a function for C++ to call. It ends the thread if the device function raises."""


def words(size: int, alignment: int) -> tuple[int, int]:
    """Return the number and the bits of the words in which an object's bytes are moved."""
    width = min(alignment, 4)  # words wider than a float would have to be packed and unpacked
    return size // width, 8 * width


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
        numbers = {name: name.replace("bool", "boolean") for name in values.USUAL_SPELLINGS}
        self._numbers = {dtype: getattr(self.types, name) for dtype, name in numbers.items()}
        self._plain: dict[Any, values.Plain] = {t: Scalar(d) for d, t in self._numbers.items()}
        self._plain[self.types.complex64] = Complex("float32")
        self._plain[self.types.complex128] = Complex("float64")
        self._plain[self.types.voidptr] = Pointer(None)
        for name, kind in self.vectors.items():
            if not name.startswith("float16"):
                self._plain[kind] = Vector(name[:-2], int(name[-1]))
        self.replacing: weakref.WeakSet[Any] = weakref.WeakSet()
        """The Python functions that replace an object, where their callers cannot see it."""
        self._latest: tuple[object, Session] | None = None

    def module(self, name: str) -> Any:
        return importlib.import_module(f"{self.toolkit.package}.{name}")

    @property
    def session(self) -> Session:
        """Return the session of the outermost compile. The thread must hold the host's lock."""
        flags = next(iter(self.module("core.targetconfig").ConfigStack()._stk._stack), object())
        capability = toolkit.assumed_capability()
        assert capability
        latest = self._latest
        if not latest or latest[0] is not flags or latest[1].capability != capability:
            latest = self._latest = flags, Session(self.toolkit, capability)
        return latest[1]

    def explain(self, error: Any) -> None:
        """Give a typing error the compiler's log and a way out, if it is about a rejected call."""
        for message, rejection in self.session.rejections.items():
            if isinstance(error, self.typing_error) and message in str(error):
                error.log = rejection.log
                if (advice := rejection.advice()) not in str(error):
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
            case Enum() | Pointer() | Vector():
                return self._hosts(meaning)
            case Address():
                return types.voidptr
        return types.none

    def _hosts(self, value: values.Plain | Enum | None) -> Any:
        match value:
            case None:
                return self.types.none
            case Scalar() | Enum():
                return self._numbers[value.dtype]
            case Complex(dtype):
                return self.types.complex64 if dtype == "float32" else self.types.complex128
            case Vector(dtype, count):
                return self.vectors[f"{dtype}x{count}"]
            case Pointer(target):
                return self.types.CPointer(self._hosts(target)) if target else self.types.voidptr

    def to_numba(self, header: Header, value: values.Plain | Named | View | None) -> Any:
        if value is None or isinstance(value, Scalar | Complex):
            return self._hosts(value)
        return self.cxx(header, value)

    def plain_type(self, kind: Any) -> Any:
        """Return the type whose data C++ gets."""
        kind = self.types.unliteral(kind)
        return kind.dtype if isinstance(kind, self.types.EnumMember) else kind

    def to_cxx(self, kind: Any) -> values.Value:
        types = self.types
        if isinstance(kind, CxxType) and isinstance(kind.meaning, Named | Pointer | Vector | View):
            return kind.meaning
        if isinstance(kind, types.BaseTuple):
            return values.Braced(tuple(map(self.to_cxx, kind)))
        if isinstance(kind, types.Dispatcher):
            return self._functor(kind.dispatcher)
        if isinstance(kind, types.NoneType):
            return values.Null()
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

    def signatures(self, dispatcher: Any) -> list[Any]:
        return sorted((result.signature for result in dispatcher.overloads.values()), key=str)

    def _functor(self, dispatcher: Any) -> values.Functor:
        name = dispatcher.py_func.__qualname__
        if dispatcher._can_compile or not dispatcher.targetoptions.get("device"):
            raise RefusalError(
                f"C++ can call {name} only as a device function with a signature. Decorate it such "
                'as @cuda.jit("float32(float32, float32)", device=True).'
            )
        overloads = []
        for signature in self.signatures(dispatcher):
            returned = [] if signature.return_type == self.types.void else [signature.return_type]
            for part in (*returned, *signature.args):
                if self._as_plain(part) is None:
                    raise RefusalError(
                        f"C++ cannot call {name}, whose signature has {part}. Use numbers, vectors "
                        "and CPointer."
                    )
            parameters = tuple(filter(None, map(self._as_plain, signature.args)))
            symbol = calls.placeholder(name, id(dispatcher), str(signature))
            result = self._as_plain(signature.return_type)
            overloads.append(values.Overload(symbol, result, parameters))
        return values.Functor(calls.placeholder(*overloads), tuple(overloads))
