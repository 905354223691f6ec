"""What a proof must know of a host. Each host completes these rules for its copy of Numba."""

import abc
import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import _startup
from ..pipeline.request import Input
from . import bytecode, contents, harmless, provenance, replacements
from .library import Library
from .provenance import MISSING, Holder
from .registries import Conversions, Registries, Tables
from .values import Unprovable

FOLLOWS_RELEASES = "a default of the toolkit or of Numba, or Python's -O"
"""The part of the environment that follows the releases which a portable key leaves out."""
PYTHON = {"Python": "{0}.{1} on {system}".format(*sys.version_info, system=sys.platform)}
# Where a generated template keeps what it has compiled.
_TEMPLATE_STATE = harmless.Names(
    "_impl_cache _compiled_overloads _inline_overloads _overload_cache _overload_result_cache"
)
# A type's number in this process, and what Numba works out about it.
_TYPE_STATE = {"_code", "_impl_keys", "_depth", "_literal_type_cache"}
# These use the GPU, files or the environment.
_IMPURE = re.compile(
    r"\.(cudadrv(?!\.linkable_code)|api|config|caching|serialize|testing|cuda_paths|binding|tools"
    r"|memory_management|appdirs|compiler\.compile\w*|utils\._readenv|export)(\.|$)|^numba_lto"
)
# What they hold is registered, and so examined apart.
_SHARED = re.compile(r"\w*(Registry|DataModelManager|Context|Target|^FFI)")
# The settings that ask the front end for output.
_OUTPUT = re.compile(
    r"(CUDA_)?DUMP_\w+|DEBUG(_(ARRAY_OPT\w*|FRONTEND|INLINE_CLOSURE|PRINT_\w+|TYPEINFER))?"
    r"|ANNOTATE|HTML|(CHROME_)?TRACE|JIT_COVERAGE|LLVM_PASS_TIMINGS"
)
_BY_RELEASE = harmless.Names("CUDA_DEBUG_POLY* CAPTURED_ERRORS USE_LEGACY_TYPE_SYSTEM")
_asks_for_output = functools.cache(_OUTPUT.fullmatch)


@dataclasses.dataclass(frozen=True)
class Moment:
    """The state of a host, apart from what it has compiled."""

    count: int
    """How many foreign registrations there were."""
    state: tuple[object, ...]
    """It differs if a setting or a replacement does."""
    replaced: Mapping[str, object] = dataclasses.field(compare=False)
    environment: Mapping[str, str] = dataclasses.field(compare=False)
    changes: Mapping[Holder, dict[object, object]] = dataclasses.field(compare=False)


class Jitted(NamedTuple):
    """A function that the host compiles for the device, as its dispatcher holds it."""

    function: object
    reads: Mapping[str, object]
    """All else that the front end reads from the dispatcher, by a name such as "options"."""
    has_line_tables: bool
    runs_on_the_cpu: bool = False


class NumbaRules(abc.ABC):
    """Each method returns None for a value of another kind, and may raise `Unprovable`."""

    packages: tuple[str, ...]
    """Those that make up the host. Users reach it through ``cuda`` in the first."""
    imported_by_a_compile: tuple[str, ...]
    """These modules in ``cuda`` can be named by a kernel without an import."""

    def __init__(self, copy: str, tables: Tables, read: Callable[[Any, type], Input]) -> None:
        """Make the rules for the Numba in the package `copy`. `read` reads linkable code."""
        self._types, self._read_linkable, host = tables.types, read, self.packages[0]
        self.config = importlib.import_module(f"{copy}.core.config")
        self._linkable = importlib.import_module(f"{copy}.cudadrv.linkable_code").LinkableCode
        self._typeof = importlib.import_module(f"{copy}.typing.typeof").typeof
        self._latest: Moment | None = None
        self.provenance = provenance.of(_startup.PACKAGES[host])
        self.library = Library(self.packages, self.provenance, self._parts_of)
        self.registries = Registries(tables, self.library, self.provenance)
        self.target = tables.target
        self.is_extended, self.registrations = self.registries.is_extended, self.registries.foreign
        types = list(vars(self._types).values())
        self._named_types = {*map(id, types)} & self.provenance.holders.keys()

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

    def _environment(self, check: Callable[..., object]) -> dict[str, str]:
        """Return the settings, and how the host's types convert. `check` compares two of them."""
        config, manager = vars(self.config), self.target.typing_context.tm
        # A switch that is off is as one that this release of Numba lacks.
        names = _in_the_key(tuple(config), "")
        settings = {n: config[n] for n in names if repr(config[n]) not in ("0", "False")}
        settings |= {name: os.environ[name] for name in _in_the_key(tuple(os.environ), "NUMBA_")}
        following = {name: settings.pop(name) for name in [*settings] if name in _BY_RELEASE}
        following["-O"] = sys.flags.optimize  # Numba's own device code has asserts
        check = functools.partial(check, manager._ptr)
        return {
            "Numba's settings": repr(settings),
            FOLLOWS_RELEASES: repr(following),
            "Numba's conversions": repr([*itertools.starmap(check, self._own_pairs)]),
        }

    @functools.cached_property
    def _own_pairs(self) -> list[tuple[int, int]]:
        """Return the numbers of each two types that the host converts. Others are registered."""
        self.provenance.changed_tables()
        holder = self.provenance.holders.get(id(self.target.typing_context.tm._types))
        own = sorted(holder.held.keys() - holder.originals.keys(), key=str) if holder else []
        return list(itertools.permutations([vars(each)["_code"] for each in own], 2))

    def replacements(self) -> Mapping[str, object]:
        return replacements.find(self.provenance, self.config)

    def moment(self) -> Moment:
        """Return the present one, for the registrations that were read last."""
        replaced, environment = self.replacements(), self.environment()
        parts = ((name, v if type(v) is tuple else (v,)) for name, v in replaced.items())
        state = *((name, *map(id, found)) for name, found in parts), *environment.values()
        count, latest = self.registries.count, self._latest
        if not (latest and (latest.count, latest.state) == (count, state)):
            changes = self.provenance.changes()
            latest = self._latest = Moment(count, state, replaced, environment, changes)
        return latest

    @abc.abstractmethod
    def environment(self) -> Mapping[str, str]:
        """Return the parts of a key that no kernel decides: settings and packages."""

    @abc.abstractmethod
    def is_dispatcher(self, value: object) -> bool: ...

    @abc.abstractmethod
    def jitted(self, dispatcher: Any, *, is_root: bool) -> Jitted: ...

    @abc.abstractmethod
    def compilers(self, dispatcher: object) -> Sequence[object]:
        """Return the dispatcher, and any that the host has made to compile its function."""

    @abc.abstractmethod
    def device_results(self, dispatcher: Any) -> list[object]:
        """Return what the host has compiled of a dispatcher as a device function."""

    def reads(self, function: FunctionType) -> list[tuple[bytecode.Reference, Any]]:
        """Return what a function reads, once the host has the modules that a compile imports."""
        for reference, value in (found := list(bytecode.reads(function))):
            name = reference.attributes[-1] if reference.attributes else ""
            if value is MISSING and name in self.imported_by_a_compile:
                importlib.import_module(f"{self.packages[0]}.cuda.{name}")
                found = list(bytecode.reads(function))
        return found

    def live_types(self) -> list[object]:
        """Return the types that exist, any of which the front end may infer."""
        home = sys.modules[self._types.Type.__module__]
        found = (reference() for reference in list(vars(home)["_typecache"]))
        own = self._named_types
        return [each for each in found if each is not None and id(each) not in own]

    def is_pure(self, name: str) -> bool:
        """Say whether an extension may call the host's function or class of this name."""
        return name.partition(".")[0] in self.packages and not _IMPURE.search(name)

    def is_type_class(self, cls: type) -> bool:
        # Not issubclass: to say no, an abstract class asks each of its hundreds of subclasses.
        return self._types.Type in cls.__mro__

    def is_template(self, cls: type) -> bool:
        return any(base.__module__.endswith("typing.templates") for base in cls.__mro__)

    def members(self, cls: type, namespace: Mapping[str, object]) -> Mapping[str, object]:
        """Return those of a class or its object, without the host's notes on what it compiled."""
        own = ["_code"] if self.is_type_class(cls) else []  # a type's number
        state = _TEMPLATE_STATE if self.is_template(cls) else own
        return {name: member for name, member in namespace.items() if name not in state}

    def device_code(self, function: FunctionType) -> object | None:
        """Return the function that is compiled for a wrapper from ``register_jitable``."""
        is_wrapper = function.__code__.co_name == "ov_wrap" and self.library.has_code(function)
        return bytecode.look_up(function, "fn", is_global=False) if is_wrapper else None

    def extension_type(self, value: object) -> Any:
        with contextlib.suppress(Exception):
            return self._typeof(value)
        return None

    @abc.abstractmethod
    def declaration(self, value: object) -> tuple[object, object] | None: ...

    def extern(self, value: Any) -> tuple[object, object] | None:
        """Return what a hit needs to link a declaration or code, and what lowering reads of it."""
        if not isinstance(value, self._linkable):
            return self.declaration(value)
        if isinstance(getattr(value, "_data", None), io.IOBase):
            fix = "Give it text, or vouch for the extension with numba_lto.register_key"
            raise Unprovable("code in a stream", fix)
        found = self._read_linkable(value, self._linkable)
        return value, (type(value).__name__, found.name, found.digest)

    def contents(self, value: Any) -> object | None:
        """Return the data that one of the host's types or other objects stands for."""
        kind, types = type(value), self._types
        if not (self.library.has_module(kind.__module__) or kind.__module__ == "cffi.api"):
            return None
        if isinstance(value, Unprovable):
            raise Unprovable(value.what, value.fix)
        if isinstance(value, Conversions):
            check = self.target.typing_context.tm.check_compatible
            others = sorted(self.target.typing_context.tm._types, key=str)
            ways = ((t, str(check(value.of, t)), str(check(t, value.of))) for t in others)
            return tuple(way for way in ways if way[1:] != ("None", "None"))
        if isinstance(value, types.Type):
            return self._type_contents(value)
        if kind.__name__ == "Signature":
            return "signature", value.return_type, tuple(value.args), value.recvr
        if kind.__name__ == "InlineOptions":
            return "inline", value.value
        if kind.__module__ == "llvmlite.ir.types" or kind.__name__ == "Constant":
            return "LLVM", getattr(value, "get_declaration", value.__str__)()
        return kind.__qualname__ if _SHARED.fullmatch(kind.__name__) else None

    def _type_contents(self, value: Any) -> object:
        """Return all that a type holds. Numba compares only `key`, which may be just a name."""
        if id(value) in self._named_types:  # a change to one of these is a replacement
            return value.name
        if isinstance(value, self._types.Dispatcher):
            return "type of", value.dispatcher
        if isinstance(value, self._types.Module):
            return "module", value.pymod.__name__
        held = dict(contents.attributes(value, self.library.has_code))
        if "<" in str(held.get("name")):  # it is made of the rest, and has an address or a path
            del held["name"]
        return type(value), _in_order({n: v for n, v in held.items() if n not in _TYPE_STATE})


@functools.lru_cache(8)
def _in_the_key(names: tuple[str, ...], prefix: str) -> list[str]:
    """Return the settings among these names, which start with `prefix`, but for harmless ones."""
    settings = (name for name in names if name.startswith(prefix) and name.isupper())
    return sorted(n for n in settings if n.removeprefix("NUMBA_") not in harmless.SETTINGS)


def _in_order(value: object) -> object:
    """Return the value with tuples in place of its lists and dictionaries."""
    if isinstance(value, dict):
        return tuple((name, _in_order(item)) for name, item in value.items())
    if isinstance(value, list) or type(value) is tuple:
        return tuple(map(_in_order, value))
    return value


def refuse_dumps(config: ModuleType) -> None:
    config.reload_config()
    for name, value in vars(config).copy().items():
        if _asks_for_output(name) and value and value != "none":
            raise Unprovable(f"the setting {name} needs the front end to run", "Unset it")


def defaults(function: object, at_decoration: inspect.Signature) -> tuple[object, ...]:
    """Return the defaults as typing, lowering and inlining see them, each in its own place."""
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
