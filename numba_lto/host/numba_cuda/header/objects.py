"""Numba's types for the functions, objects and methods of a header.

An object's value is the address of its bytes, so that methods and device functions change the
object itself. Each call that makes one has a stack slot of its own, which LTO turns into registers.
"""

from collections.abc import Callable
from typing import ClassVar

from llvmlite import ir
from numba.cuda import types
from numba.cuda.datamodel import models
from numba.cuda.models import register_model
from numba.cuda.typeconv import Conversion

from ....header.resolution import Resolved
from ....header.values import Object
from ...header import Entity, Header

ADDRESS = ir.IntType(8).as_pointer()


class ObjectType(types.Type):
    def __init__(self, header: Header, value: Object) -> None:
        self.header, self.value = header, value
        super().__init__(f"C++ {value.name}")

    @property
    def key(self) -> object:
        return self.header, self.value

    def unify(self, context: object, other: types.Type) -> "ObjectType | None":
        """Two headers can give the same class."""
        if isinstance(other, ObjectType) and other.value == self.value:
            return min(self, other, key=lambda candidate: candidate.header._digest)
        return None

    def can_convert_to(self, context: object, other: types.Type) -> object:
        return Conversion.safe if self.unify(context, other) else None


def stack_slot(builder: ir.IRBuilder, kind: ir.Type, alignment: int = 8) -> ir.Value:
    with builder.goto_entry_block():
        slot = builder.alloca(kind)
    slot.align = alignment
    return slot


@register_model(ObjectType)
class ObjectModel(models.PrimitiveModel):
    """Where the slot would not last, as in a function's result, the bytes travel instead."""

    def __init__(self, manager: object, numba_type: ObjectType) -> None:
        super().__init__(manager, numba_type, ADDRESS)
        self._alignment = numba_type.value.alignment
        # Words wider than a float would have to be packed and unpacked.
        word = min(self._alignment, 4)
        self._bytes = ir.ArrayType(ir.IntType(8 * word), numba_type.value.size // word)

    def allocate(self, builder: ir.IRBuilder) -> ir.Value:
        return builder.bitcast(stack_slot(builder, self._bytes, self._alignment), ADDRESS)

    def get_data_type(self) -> ir.Type:
        return self._bytes

    def as_data(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        return builder.load(builder.bitcast(value, self._bytes.as_pointer()))

    def from_data(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        address = self.allocate(builder)
        builder.store(value, builder.bitcast(address, self._bytes.as_pointer()))
        return address

    get_return_type, as_return, from_return = get_data_type, as_data, from_data


def holds_object(numba_type: types.Type) -> bool:
    if isinstance(numba_type, types.BaseTuple):
        return any(map(holds_object, numba_type))
    if isinstance(numba_type, types.Optional):
        return holds_object(numba_type.type)
    return isinstance(numba_type, ObjectType | MethodType)


class CallableType(types.Callable):
    typer: ClassVar[Callable[..., object]]
    """Set by the module that types calls, which needs these classes."""

    def get_call_type(self, context: object, args: object, kws: object) -> object:
        return CallableType.typer(context, self, args, kws)

    def get_call_signatures(self) -> tuple[list[object], bool]:
        return [], True

    def get_impl_key(self, signature: object) -> object:
        return BindingType


class CalleeType(CallableType, types.Dummy):
    """A function or a class of a header."""

    def __init__(self, entity: Entity) -> None:
        self.entity = entity
        super().__init__(f"C++ {type(entity).__name__.lower()} {entity.text}")

    @property
    def key(self) -> object:
        return self.entity


class MethodType(CallableType):
    """A method, with the address of its object as the value."""

    def __init__(self, owner: ObjectType, method: str) -> None:
        self.owner, self.method = owner, method
        super().__init__(f"{owner}::{method}")

    @property
    def key(self) -> object:
        return self.owner, self.method


class BindingType(types.Type):
    """What a call was resolved to. It reaches lowering as the receiver in the signature."""

    def __init__(self, callee: CalleeType | MethodType, header: Header, found: Resolved) -> None:
        self.callee, self.header, self.found = callee, header, found
        super().__init__(str(callee))

    @property
    def key(self) -> object:
        return self.callee, self.header, self.found


for _opaque in (CalleeType, MethodType, BindingType):
    register_model(_opaque)(models.OpaqueModel)
