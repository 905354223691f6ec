"""What numba-cuda-mlir's front end reads from dispatchers, declarations and settings."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from types import FunctionType

import numba_cuda_mlir
import numpy
from numba_cuda_mlir import _typeconv
from numba_cuda_mlir.compiler import ExternFunction
from numba_cuda_mlir.descriptor import MLIRDispatcher, mlir_target
from numba_cuda_mlir.lowering_utilities import unverified_convert
from numba_cuda_mlir.lowering_utilities.type_conversions import to_numba_type
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof_impl
from numba_cuda_mlir.type_defs.aggregate_types import AggregateType, UnionType

from ...cache import identity
from ...header import seams
from ...proof import bytecode
from ...proof.fingerprint import Fingerprint
from ...proof.numba_rules import PYTHON, Jitted, NumbaRules, as_plain_data, defaults
from ...proof.registries import Tables
from ...proof.values import Unprovable
from ..link_items import link_list
from ..numba_core import linkables, overloads
from ..numba_core.history import History
from . import targets
from .decorators import CHIP

# These take effect after the front end, or the host changes them as it compiles.
_NOT_AS_GIVEN = {"link", "extensions", "shared_memory_carveout", "cache", "chip", "lto", "device"}
_TWINS = "_device_dispatcher", "_numba_cuda_mlir_device_dispatcher"
_TABLES = Tables(
    mlir_target,
    types,
    typeof=lambda: [typeof_impl, unverified_convert, to_numba_type],
    is_declaration=lambda value: type(value).__name__ == "ExternFunction",
    is_loaded=lambda: bool(mlir_target._typingctx_initialized),
)


@functools.cache
def versions(*, is_portable: bool = False) -> dict[str, str]:
    if is_portable:
        return PYTHON | {"numba-cuda-mlir": ".".join(numba_cuda_mlir.__version__.split(".")[:2])}
    own = identity.version_of(numba_cuda_mlir)
    return PYTHON | {"NumPy": numpy.__version__, "numba-cuda-mlir": own}


class _Rules(NumbaRules):
    packages = ("numba_cuda_mlir",)
    imported_by_a_compile = "experimental", "print"

    def environment(self) -> Mapping[str, str]:
        own = {"LIBLLVM7": repr(os.environ.get("LIBLLVM7"))}
        return self._environment(_typeconv.check_compatible) | own | versions()

    def contents(self, value: object) -> object | None:
        found = super().contents(value)
        if isinstance(value, AggregateType | UnionType):
            # Lowering finds a struct by its name, and so may get another of that name.
            namesake = AggregateType.get_named_type(value.name)
            return found, super().contents(namesake)
        return found

    def is_dispatcher(self, value: object) -> bool:
        return isinstance(value, MLIRDispatcher)

    def compilers(self, dispatcher: object) -> Sequence[object]:
        found = [dispatcher]
        for each in found:
            found += (vars(each)[name] for name in _TWINS if name in vars(each))
        return found

    def device_results(self, dispatcher: MLIRDispatcher) -> list[object]:
        is_device = dispatcher.targetoptions.get("device")
        return [*overloads.settled(dispatcher).values()] if is_device else []

    def jitted(self, dispatcher: MLIRDispatcher, *, is_root: bool) -> Jitted:
        function, options = dispatcher.py_func, dispatcher.targetoptions
        name = getattr(function, "__qualname__", function)
        if type(dispatcher) is not MLIRDispatcher:
            raise Unprovable(f"{name} has a compiler pipeline of its own", "Use a plain @cuda.jit")
        if options.get("experimental_ast_transforms"):
            what = f"{name} may run Python code as it is compiled, as consteval does"
            raise Unprovable(what, "Compute those values outside the kernel")
        is_fixed = not dispatcher._can_compile and not is_root
        early = {name: option for name, option in options.items() if name not in _NOT_AS_GIVEN}
        reads = {
            "options": (as_plain_data(early), getattr(dispatcher, CHIP, options.get("chip"))),
            "signatures": overloads.signatures(dispatcher) if is_fixed else (),
            "defaults": defaults(function, dispatcher._compiler.pysig),
            "links": () if is_root else tuple(map(link_kind, link_list(options.get("link")))),
        }
        return Jitted(function, reads, bool(options.get("debug") or options.get("lineinfo")))

    def declaration(self, value: ExternFunction) -> tuple[object, object] | None:
        if type(value) is not ExternFunction:
            return seams.extern(value)
        signature = value.sig.return_type, *value.sig.args
        kinds = tuple(map(link_kind, link_list(value.link)))
        return value, (value.name, signature, value.abi, value.use_cooperative, kinds)


def check_extensions(proof: Fingerprint) -> None:
    """Raise `Unprovable` for an overload whose code depends on more than its key."""
    for foreign in proof.used:
        template = foreign.registration.code
        # The host takes any earlier result that is for the literal's type.
        if getattr(template, "prefer_literal", False) and hasattr(template, "_overload_func"):
            raise Unprovable("an overload has prefer_literal", "Remove that", foreign.place)
    for function in {*proof.functions} - {each.py_func for each in proof.dispatchers}:
        if _is_annotated_with_types(function):
            what = f"the annotations of {function.__qualname__} may become its signature"
            raise Unprovable(what, "Remove them", bytecode.place(function.__code__))


def _is_annotated_with_types(function: FunctionType) -> bool:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    with contextlib.suppress(Exception):
        for name in names:
            if not isinstance(annotation := function.__annotations__[name], types.Type):
                to_numba_type(annotation)  # it raises for what is no type
        return bool(names)
    return False


def link_kind(item: object) -> str:
    """Return the kind of a link item, which decides on LTO and so on the front end's code."""
    is_path = isinstance(item, str | os.PathLike)
    return os.path.splitext(str(item))[1].lower() if is_path else type(item).__name__


RULES = _Rules("numba_cuda_mlir.numba_cuda", _TABLES, linkables.read)
HISTORY = History(RULES, targets.LOCK)
