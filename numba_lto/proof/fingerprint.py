"""A description of everything that a host's front end would see of a kernel, without running it.

The contract: if two fingerprints have equal parts, and `check_operations` passes for both, the
front end makes equal code of them. Where that cannot be shown, `Unprovable` is raised.
"""

from collections.abc import Callable, Collection
from types import CodeType, FunctionType

import numpy as np

from ..cache import keys
from ..cache.layers import Conditions
from . import bytecode, purity, values, vouching
from .numba_rules import NumbaRules
from .purity import VOUCH
from .registrations import Foreign, Reach
from .values import Unprovable
from .walk import Walk


class Fingerprint(Walk):
    """The walk of a kernel, and of each extension that it could use."""

    def __init__(
        self, rules: NumbaRules, dispatcher: object, argtypes: tuple[object, ...] = ()
    ) -> None:
        bytecode.check_python()
        super().__init__(rules, dispatcher)
        self.add("argument types", argtypes)
        self.conditions: Conditions | None = None
        """What else must hold for an entry, as the host decides."""
        everything = self._unused = list(rules.registrations())
        self.moment = rules.moment()
        for name, function in self.moment.replaced.items():
            self.add(f"the replacement of {name}", function, is_extension=True)
        self.used: dict[Foreign, str] = {}
        self._add_extensions()
        if self._named & purity.FROM_A_TYPE_TO_ITS_FUNCTION:
            stubs = [each.function for each in self.used if type(each.function) is FunctionType]
            self.add("the extended functions", tuple(stubs), is_extension=True)
            self._add_extensions()
        if id(np.ndarray) in self.reached and (names := self._named & purity.BEYOND_AN_ARRAY):
            raise Unprovable(f"an extension may read the {min(names)} of an array", VOUCH)
        while self.open_vouched():
            self._add_extensions()
        if self.uses_nvmath:
            self._parts |= vouching.nvmath_parts()
        self._put("which values are one", repr(self._identities()))
        self._put("the extensions", " ".join(filter(None, map(self.used.get, everything))))
        positions = [bytecode.position(f.__code__) for f in self.functions if self.has_line_tables]
        self._put("source positions", repr(positions))
        self.key_parts = {**self.parts, **self.moment.environment}
        """The parts of the key that are the same whatever the process has done before."""
        self.latecomers = ""
        """The overrides of the host that came after the first kernel, as its history says."""
        self.launch_options = ""
        """What the front end reads of the launch, as the host decides."""

    def _add_extensions(self) -> None:
        while self._unused and (found := list(filter(self.reach().uses, self._unused))):
            self.used |= {foreign: add_extension(self, foreign) for foreign in found}
            self._unused = [foreign for foreign in self._unused if foreign not in self.used]

    def _identities(self) -> list[object]:
        """Return which equal values are one object, wherever that can change the code."""
        comparing = [entry for entry in self._operands if bytecode.uses_is(entry[0])]
        # Numba decides ``is`` of two constants as Python does, also after it has inlined.
        if not all(is_extension for _, is_extension, _ in comparing):
            comparing = self._operands
        compared = ((*held, *bytecode.constants(code)) for code, _, held in comparing)
        return [
            values.shared_parts(compared, object),
            values.shared_parts(self._seen_by_extensions, tuple | frozenset | np.ndarray),
            # numba-cuda-mlir makes one constant of each array.
            values.shared_parts((tuple(held) for *_, held in self._operands), np.ndarray),
        ]

    @property
    def modules(self) -> list[str]:
        defined: list[Callable[..., object]] = [*self.functions, *self.classes]
        return [str(each.__module__) for each in defined]  # None if exec made it

    @property
    def summary(self) -> tuple[str, list[object]]:
        """Return what is equal only for equal code and equal links."""
        texts = *self.key_parts.values(), self.latecomers, self.launch_options, *self.modules
        return keys.digest(*texts), self.externs

    def reach(self) -> Reach:
        codes = [function.__code__ for function in self.functions]
        # A hit keeps this, and must not keep its kernel alive.
        reached = {key: value for key, value in self.reached.items() if value is not self.root}
        return Reach(reached, codes, vouching.NVMATH if self.uses_nvmath else "")

    def check_operations(self, operations: Collection[str]) -> None:
        """Raise `Unprovable` if an unread extension is for one that the front end asked for."""
        if doubtful := [foreign for foreign in self._unused if foreign.operation in operations]:
            reach = self.reach()
            for foreign in doubtful:
                if reach.uses(foreign, operations):
                    raise Unprovable(
                        f"{foreign.module} has extended {foreign.operation}, which "
                        "Numba's own code uses for this kernel",
                        "Have the extension test first for a type of its own",
                        foreign.place,
                    )

    def check_foreseen(self, code: CodeType) -> None:
        """Raise `Unprovable` unless the walk has read this code of the program's."""
        if not self.is_vouched and not any(
            code in bytecode.with_inner(function.__code__) for function in self.functions
        ):
            what = f"{code.co_qualname} was compiled into it unforeseen"
            raise Unprovable(what, VOUCH, bytecode.place(code))


def add_extension(walk: Walk, foreign: Foreign) -> str:
    entry = foreign.registration
    described = entry.kind, entry.subject, foreign.precedence if foreign.is_rival else None
    name = f"the extension of {foreign.operation or entry.kind}"
    options = getattr(entry.code, "_jit_options", {})
    walk.has_line_tables |= bool(options.get("debug") or options.get("lineinfo"))
    try:
        code = walk.add(name, (entry.signature, entry.code), is_extension=True)
        return code + walk.add(f"the subject of {name}", described)
    except Unprovable as why:
        raise Unprovable(why.what, why.fix or VOUCH, why.place or foreign.place) from None
