"""Let a ``range`` loop that calls linked code count as cheaply as a loop in C++.

Numba decrements the counter only if it is positive, and that test stays in every unrolled step.
Without it the optimiser may unroll otherwise, which can change the last bit of a result.
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence

from ..binaries.model import Kind
from ..cache.canonical_ir import BLOCK_LABEL
from ..errors import LinkError, WorkerError
from .request import BuildRequest, KernelIR
from .rounding import settled_arithmetic

_FUNCTION = re.compile(r'^define [^@\n]*@"([^"]*)"(.*?)^\}', re.MULTILINE | re.DOTALL)
_JUMP = re.compile(r'\blabel %"([^"]*)"')
_CALL = re.compile(r'\bcall [^@\n]*@"([^"]*)"')
# The last field of a range iterator points to the number of steps that are left. A counter of 32
# bits is left alone, since polling an exhausted iterator could wrap it around.
_COUNTER_TEST = re.compile(
    r'  (?P<field>%"[^"]*") = getelementptr inbounds \{i64\*, i64, i64, i64\*\}, .*, i32 3\b.*\n'
    r'  (?P<place>%"[^"]*") = load i64\*, i64\*\* (?P=field).*\n'
    r'  %"(?P<count>[^"]*)" = load i64, i64\* (?P=place).*\n'
    r'  %"[^"]*" = icmp sgt i64 %"(?P=count)", 0(?P<position>.*)\n'
)
_DECREMENT = (
    r'\g<0>  %"\g<count>.next" = sub nsw i64 %"\g<count>", 1\g<position>\n'
    r'  store i64 %"\g<count>.next", i64* \g<place>\g<position>\n'
)


def call_any(modules: Sequence[str], names: Iterable[str]) -> bool:
    """Whether a function with a ``range`` loops over a call that can lead to one of `names`."""
    bodies = {name: body for module in modules for name, body in _FUNCTION.findall(module)}
    calls = {name: _CALL.findall(body) for name, body in bodies.items()}
    wanted = set(names)
    wanted |= {name for name in bodies if wanted & _reachable(calls, name)}
    for body in filter(_COUNTER_TEST.search, bodies.values()):
        _, *pieces = BLOCK_LABEL.split(body)
        blocks = dict(zip(pieces[::2], pieces[1::2], strict=True))
        jumps = {label: _JUMP.findall(code) for label, code in blocks.items()}
        for label, code in blocks.items():
            if wanted.intersection(_CALL.findall(code)) and label in _reachable(jumps, label):
                return True
    return False


def _reachable(edges: dict[str, list[str]], start: str) -> set[str]:
    found: set[str] = set()
    pending = [start]
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def tightened(request: BuildRequest, to_ptx: Callable[[BuildRequest], bytes]) -> BuildRequest:
    """Return the request with cheap counters, or as it is if its results could then differ."""
    options, ir = request.options, request.ir
    if not (ir and ir.loops_over_linked_code and options.lto and options.optimize) or options.debug:
        return request
    if options.fastmath:
        return _always_decrementing(request, ir)
    if any(item.kind not in (Kind.SOURCE, Kind.LTOIR) for item in request.inputs):
        return request  # PTX can be had only from LTO-IR
    try:
        if (before := settled_arithmetic(to_ptx(request))) is None:
            return request
        tight = _always_decrementing(request, ir)
        return tight if settled_arithmetic(to_ptx(tight)) == before else request
    except (LinkError, WorkerError):
        return request  # the real link explains it best


def _always_decrementing(request: BuildRequest, ir: KernelIR) -> BuildRequest:
    """An exhausted counter then goes below zero, which Numba's test treats the same."""
    modules = tuple(_COUNTER_TEST.sub(_DECREMENT, module) for module in ir.modules)
    return dataclasses.replace(request, ir=dataclasses.replace(ir, modules=modules))
