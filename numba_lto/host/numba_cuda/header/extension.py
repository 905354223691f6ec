"""Adds the typing and lowering of headers to Numba, when a kernel first uses one."""

from numba.cuda.descriptor import cuda_target

from ...header import Entity
from . import lowering, merges, typing
from .objects import CallableType, CalleeType

CallableType.typer = typing.type_call
cuda_target.typing_context.install_registry(typing.registry)
cuda_target.target_context.install_registry(lowering.registry)
cuda_target.target_context.install_registry(merges.registry)


def type_of(entity: Entity) -> CalleeType:
    return CalleeType(entity)
