"""The rules of a proof that are the same for each copy of Numba."""

import abc
import contextlib
import inspect
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, cast

import numpy

from ... import forks
from ...cache import bundles, identity, keys
from ...concurrency import in_background
from ...proof import bytecode
from ...proof.library import Library
from ...proof.registrations import Foreign
from ...proof.replacements import Replacements
from ...proof.rules import FOLLOWS_TOOLKIT, Rules
from ...proof.values import Unprovable
from ...proof.walk import Walk
from ...toolchain import libraries
from ..link_items import link_list
from . import linkables
from .registries import Registries, Tables
from .toolkit import Toolkit

PYTHON_AND_NUMPY = {"Python": "{}.{}".format(*sys.version_info), "NumPy": numpy.__version__}
# Where a generated template keeps what it has compiled.
_TEMPLATE_STATE = {
    *("_impl_cache", "_compiled_overloads", "_inline_overloads", "_overload_cache"),
    "_overload_result_cache",
}
# These use the GPU, files or the environment.
_IMPURE = re.compile(
    r"\.(cudadrv(?!\.linkable_code)|api|config|caching|serialize|testing|cuda_paths|binding|tools"
    r"|memory_management|appdirs|compiler\.compile\w*|utils\._readenv|export)(\.|$)|^numba_lto"
)
# What they hold is registered, and so examined apart.
_SHARED = re.compile(r"\w*(Registry|DataModelManager|Context|Target|^FFI)")
_DUMPS = (
    *("ANNOTATE", "DUMP_BYTECODE", "DUMP_CFG", "DUMP_IR", "DUMP_LLVM", "DUMP_SSA", "HTML"),
    *("CHROME_TRACE", "DEBUG", "DEBUG_ARRAY_OPT", "DEBUG_INLINE_CLOSURE", "DEBUG_TYPEINFER"),
)
_NUMBERS = "boolean voidptr complex64 complex128 float16 float32 float64"
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class NumbaRules(abc.ABC):
    def __init__(
        self,
        tables: Tables,
        packages: Sequence[str],
        namespace: str,
        compiler_modules: str,
        linkable_code: ModuleType,
        typeof: Callable[[object], object],
    ) -> None:
        """`compiler_modules` is a pattern for those whose functions decide a kernel's code."""
        self._types, self._packages = tables.types, packages
        self._linkable_code, self._typeof = linkable_code, typeof
        self.library = Library((*packages, "numba_lto"), namespace, self._parts_of)
        self.registries = Registries(tables, self.library)
        self._replacements = Replacements(self.library, compiler_modules)
        self._target, self._is_warm, self._reading = tables.target, False, forks.lock()
        self.is_extended = self.registries.is_extended
        codes = [getattr(self._types, name)._code for name in (*_NUMBERS.split(), *_INTEGERS)]
        self._conversions = list(itertools.permutations(codes, 2))

    def _parts_of(self, value: Any) -> Iterable[object]:
        if isinstance(value, type):
            return self.members(value, vars(value)).values()
        if isinstance(value, self._types.Function):
            return tuple(value.templates)
        if isinstance(value, self._types.Dispatcher):
            return ()
        if isinstance(value, self._types.Type):
            return (value.key,)
        return filter(inspect.isfunction, list(getattr(value, "__dict__", {}).values()))

    def _environment(
        self, config: ModuleType, settings: Iterable[str], check: Callable[..., object]
    ) -> dict[str, str]:
        """`check` says how one of Numba's types converts to another."""

        def read(names: Iterable[str]) -> str:
            return repr([getattr(config, name, None) or None for name in names])

        return {
            "Numba's settings": read(settings),
            FOLLOWS_TOOLKIT: read(["CUDA_DEBUG_POLY", "CUDA_DEBUG_POLY_USE_TYPED_CONST"]),
            "Numba's conversions": repr([*itertools.starmap(check, self._conversions)]),
        }

    def registrations(self) -> Sequence[Foreign]:
        with self._reading:
            return self.registries.foreign()

    def replacements(self) -> Mapping[str, object]:
        with self._reading:
            return self._replacements.find()

    @abc.abstractmethod
    def environment(self) -> Mapping[str, str]: ...

    def warm_up(self, toolkit: Toolkit) -> None:
        """Do in the background what only the first proof must, while the program starts CUDA."""

        def read() -> None:
            with self._reading:
                self.registrations()
                self.replacements()
                self.environment()
            identity.own()
            if not bundles.folders():  # a portable one needs no toolkit
                toolkit.files()
                libraries.backend()
                libraries.find("nvvm")
                libraries.supported_architectures()

        if not self._is_warm:
            self._is_warm = True
            self._target.target_context  # noqa: B018 (two threads could each make one)
            in_background(read)

    def declared_links(self, dispatcher: object) -> list[object]:
        """Those of the declarations that a kernel names, as far as it can be walked."""
        walk = Walk(cast(Rules, self))
        with contextlib.suppress(Unprovable, RecursionError):
            walk.add("the kernel", dispatcher)
        links = (getattr(each, "links", None) or getattr(each, "link", ()) for each in walk.externs)
        return [item for link in links for item in link_list(link)]

    def is_pure(self, name: str) -> bool:
        return name.partition(".")[0] in self._packages and not _IMPURE.search(name)

    def is_template(self, cls: type) -> bool:
        return any(base.__module__.endswith("typing.templates") for base in cls.__mro__)

    def members(self, cls: type, namespace: Mapping[str, object]) -> Mapping[str, object]:
        # Not issubclass: to say no, an abstract class asks each of its hundreds of subclasses.
        state = {"_code"} if self._types.Type in cls.__mro__ else set()  # a type's number
        state = _TEMPLATE_STATE if self.is_template(cls) else state
        return {name: member for name, member in namespace.items() if name not in state}

    def device_code(self, function: FunctionType) -> object | None:
        is_wrapper = function.__code__.co_name == "ov_wrap" and self.library.has_code(function)
        return bytecode.look_up(function, "fn", is_global=False) if is_wrapper else None

    def extension_type(self, value: object) -> object | None:
        with contextlib.suppress(Exception):
            return self._typeof(value)
        return None

    @abc.abstractmethod
    def declaration(self, value: object) -> tuple[object, object] | None: ...

    def extern(self, value: Any) -> tuple[object, object] | None:
        if not isinstance(value, self._linkable_code.LinkableCode):
            return self.declaration(value)
        if isinstance(getattr(value, "_data", None), io.IOBase):
            fix = "Give it text, or vouch for the extension with numba_lto.register_key"
            raise Unprovable("code in a stream", fix)
        found = linkables.read(value, self._linkable_code.LinkableCode)
        return value, (type(value).__name__, found.name, keys.digest(found.data))

    def contents(self, value: Any) -> object | None:
        kind, types = type(value), self._types
        if not (self.library.has_module(kind.__module__) or kind.__module__ == "cffi.api"):
            return None
        if isinstance(value, types.Dispatcher):
            return "type of", value.dispatcher
        if isinstance(value, types.Type):
            # `key` is what Numba compares types by. Their text can be equal where they are not.
            key = value.value if isinstance(value, types.Omitted) else value.key
            if isinstance(value, types.Record):
                key = key, tuple((name, *field) for name, field in value.fields.items())
            if isinstance(value, types.Module):
                key = key.__name__
            return kind.__qualname__, key
        if kind.__name__ == "Signature":
            return "signature", value.return_type, tuple(value.args), value.recvr
        if kind.__name__ == "InlineOptions":
            return "inline", value.value
        if kind.__module__ == "llvmlite.ir.types" or kind.__name__ == "Constant":
            return "LLVM", getattr(value, "get_declaration", value.__str__)()
        return kind.__qualname__ if _SHARED.fullmatch(kind.__name__) else None


def refuse_dumps(config: ModuleType) -> None:
    config.reload_config()
    if dump := next((name for name in _DUMPS if getattr(config, name, None)), None):
        raise Unprovable(f"NUMBA_{dump} needs the front end to run", "Unset it")


def defaults(function: object, at_decoration: inspect.Signature) -> tuple[object, ...]:
    """Typing takes them from the signature at decoration, lowering from the signature as it is
    now, and inlining from the function's attributes."""
    stated = [at_decoration, getattr(function, "__signature__", None)]
    return (
        tuple(map(_parameters, filter(None, stated))),
        getattr(function, "__defaults__", None),
        as_plain_data(getattr(function, "__kwdefaults__", None)),
    )


def _parameters(signature: inspect.Signature) -> tuple[object, ...]:
    return tuple(
        (p.name, int(p.kind)) if p.default is p.empty else (p.name, int(p.kind), p.default)
        for p in signature.parameters.values()
    )


def as_plain_data(option: object) -> object:
    if isinstance(option, dict):
        return tuple((name, as_plain_data(option[name])) for name in sorted(option))
    if isinstance(option, list):
        return tuple(option)
    return frozenset(option) if isinstance(option, set) else option
