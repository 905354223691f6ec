"""Which C++ type stands for which of Numba's."""

from numba.cuda import types
from numba.cuda.compiler import CUDACompileResult
from numba.cuda.core.errors import TypingError
from numba.cuda.vector_types import VectorType, vector_types

from ....header import calls, values
from ....header.values import Braced, Complex, Functor, Object, Pointer, Scalar, Vector
from ...header import Header
from .objects import ObjectType

_SCALARS = {
    name: getattr(types, "boolean" if name == "bool" else name) for name in values.USUAL_SPELLINGS
}
_DTYPES = {numba_type: name for name, numba_type in _SCALARS.items()}


def plain_type(numba_type: types.Type) -> types.Type:
    """The type whose data C++ gets."""
    numba_type = types.unliteral(numba_type)
    return numba_type.dtype if isinstance(numba_type, types.EnumMember) else numba_type


def to_cxx(numba_type: types.Type) -> values.Value:
    if isinstance(numba_type, types.BaseTuple):
        return Braced(tuple(map(to_cxx, numba_type)))
    if isinstance(numba_type, ObjectType):
        return numba_type.value
    if isinstance(numba_type, types.Dispatcher):
        return _functor(numba_type)
    if isinstance(numba_type, types.Array):
        if numba_type.layout not in "CF":
            raise TypingError(
                f"C++ gets an array as a pointer to its first element, and {numba_type} is not "
                "contiguous. Pass a contiguous array or slice, and in a signature write such as "
                "float32[::1]."
            )
        return Pointer(_target(numba_type.dtype), is_const=not numba_type.mutable)
    if plain := _plain(numba_type):
        return plain
    raise TypingError(
        f"{numba_type} has no C++ form. Pass numbers, contiguous arrays, pointers, tuples, "
        "vectors, C++ objects or device functions."
    )


def _plain(numba_type: types.Type) -> values.Plain | None:
    numba_type = plain_type(numba_type)
    if isinstance(numba_type, types.Complex):
        return Complex(_DTYPES[numba_type.underlying_float])
    if isinstance(numba_type, VectorType):
        return Vector(_DTYPES[numba_type.base_type], numba_type.num_elements)
    if isinstance(numba_type, types.CPointer):
        return Pointer(_target(numba_type.dtype))
    if numba_type == types.voidptr:
        return Pointer(None)
    return Scalar(_DTYPES[numba_type]) if numba_type in _DTYPES else None


def _target(element: types.Type) -> values.Plain | None:
    """Records have no C++ name, and Numba aligns vectors less strictly, so those are ``void``."""
    return None if isinstance(element, VectorType) else _plain(element)


def _functor(numba_type: types.Dispatcher) -> Functor:
    name = numba_type.dispatcher.py_func.__qualname__
    overloads = []
    for result in declared_results(numba_type):
        signature = result.signature
        returned = [] if signature.return_type == types.void else [signature.return_type]
        for part in (*returned, *signature.args):
            if _plain(part) is None:
                raise TypingError(
                    f"C++ cannot call {name}, whose signature has {part}. Use numbers, vectors "
                    "and CPointer."
                )
        parameters = tuple(filter(None, map(_plain, signature.args)))
        symbol = calls.placeholder(result.fndesc.mangled_name, id(result.library))
        overloads.append(values.Overload(symbol, _plain(signature.return_type), parameters))
    return Functor(calls.placeholder(*overloads), tuple(overloads))


def declared_results(numba_type: types.Dispatcher) -> list[CUDACompileResult]:
    """A device function's compiled code, for each of the signatures that it was given."""
    dispatcher = numba_type.dispatcher
    if dispatcher._can_compile or not dispatcher.targetoptions.get("device"):
        raise TypingError(
            f"C++ can call {dispatcher.py_func.__qualname__} only as a device function with a "
            'signature. Decorate it such as @cuda.jit("float32(float32, float32)", device=True).'
        )
    # Being asked about a call makes it compile itself for the current architecture.
    dispatcher.get_call_template(next(iter(dispatcher.overloads)), {})
    return sorted(dispatcher.overloads.values(), key=lambda result: str(result.signature))


def to_numba(value: values.Plain | Object | None, header: Header) -> types.Type:
    match value:
        case None:
            return types.void
        case Scalar(dtype):
            return _SCALARS[dtype]
        case Complex(dtype):
            return types.complex64 if dtype == "float32" else types.complex128
        case Vector(dtype, count):
            return vector_types[f"{dtype}x{count}"]
        case Pointer(target):
            return types.CPointer(to_numba(target, header)) if target else types.voidptr
        case Object():
            return ObjectType(header, value)
