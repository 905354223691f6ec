"""A copy of a function that keeps the values which the function reads now."""

import copy
from types import CellType, FunctionType, ModuleType
from typing import cast

import numpy as np

from . import bytecode
from .rules import Rules

_ALWAYS_KEPT = ("__name__", "__file__", "__builtins__")


def freeze(function: FunctionType, rules: Rules) -> FunctionType:
    return _Freezer(rules).function(function)


class _Freezer:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._copies: dict[int, object] = {}

    def function(self, live: FunctionType) -> FunctionType:
        code = live.__code__
        cells = tuple(CellType() for _ in code.co_freevars)
        names = {name: live.__globals__[name] for name in _ALWAYS_KEPT if name in live.__globals__}
        frozen = FunctionType(code, names, live.__name__, live.__defaults__, cells)
        self._copies[id(live)] = frozen
        frozen.__qualname__, frozen.__module__ = live.__qualname__, live.__module__
        frozen.__kwdefaults__, frozen.__annotations__ = live.__kwdefaults__, live.__annotations__
        vars(frozen).update(vars(live))
        wrapped = self._rules.device_code(live)
        for (is_global, name, attributes), value in bytecode.reads(live):
            cell = None if is_global else cells[code.co_freevars.index(name)]
            is_wrapped = value is wrapped and isinstance(wrapped, FunctionType)
            value = self.function(cast(FunctionType, value)) if is_wrapped else self._value(value)
            if attributes:
                earlier = bytecode.contents(cell) if cell else names.get(name)
                module = bytecode.look_up(live, name, is_global=is_global)
                value = self._module(module, earlier, attributes, value)
            if cell and value is not bytecode.MISSING:
                cell.cell_contents = value
            elif value is not bytecode.MISSING:
                names[name] = value
        return frozen

    def _module(self, live: object, made: object, path: tuple[str, ...], value: object) -> object:
        """A stand-in for the module that has `value` at `path`. `made` is the one so far."""
        assert isinstance(live, ModuleType)
        if self._rules.library.has_module(live.__name__):
            return live
        module = made if isinstance(made, ModuleType) else ModuleType(live.__name__)
        if path[1:]:
            value = self._module(getattr(live, path[0]), vars(module).get(path[0]), path[1:], value)
        if value is not bytecode.MISSING:
            setattr(module, path[0], value)
        return module

    def _value(self, value: object) -> object:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, FunctionType):
            # Registrations know a function by its identity.
            is_kept = self._rules.library.has_code(value) or self._rules.is_extended(value)
            return value if is_kept else self.function(value)
        if type(value) is tuple:
            return tuple(map(self._value, value))
        if type(value) in (list, dict, set, np.ndarray, np.recarray):
            return self._copies.setdefault(id(value), copy.copy(value))
        return value
