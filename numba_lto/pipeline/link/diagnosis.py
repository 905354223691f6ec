"""Work out why a link failed. This may be slow, since it only runs after a failure."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...binaries.model import Kind, Version
from ...errors import Error, InputError, LinkError, PrototypeError, VersionMismatchError
from ...toolkit import libraries, rules
from ...toolkit.libraries import Backend
from ...toolkit.result import Result
from ..request import BuildRequest, Declaration, Input
from . import checks, prototypes, runner, stubs
from .checks import Checked
from .undefined import lacks_rdc, mangle, only_for_other_gpus

_UNDEFINED = re.compile(r"(?:Undefined reference to|Unresolved extern \w+) '([^']+)'")
_TOO_NEW = re.compile(
    r"newer version of nvJitLink|OUTDATED_LIBRARY|Unsupported \.version|newer than"
)
_MOST_EXPLAINED = 5
_REGISTERS = re.compile(r"max regcount of (\d+) calls function '([^']+)' with regcount of (\d+)")
DEBUG_FLAG_CONFLICT = "'Debug Info Version': IDs have conflicting behaviors"
UNREADABLE_DEBUG_INFO = "Producer: 'LLVM"


class RegisterExcess(NamedTuple):
    limit: int
    function: str
    needed: int


def register_excess(log: str) -> RegisterExcess | None:
    found = _REGISTERS.findall(log)
    return min((RegisterExcess(int(a), name, int(b)) for a, name, b in found), default=None)


def is_debug_fault(error: Error) -> bool:
    faults = (UNREADABLE_DEBUG_INFO, "debug compile units", "overlapping non-identical data")
    return any(fault in error.log for fault in faults)


def undefined_names(log: str) -> list[str]:
    return list(dict.fromkeys(_UNDEFINED.findall(log)))


def calls_device_runtime(log: str) -> bool:
    return any(re.match("(__)?cuda[A-Z]", name) for name in undefined_names(log))


@dataclass(frozen=True)
class Diagnosis:
    request: BuildRequest
    backend: Backend
    checked: Sequence[Checked]
    symbols_of_source: Callable[[Input], list[str]]

    @property
    def _users(self) -> list[Checked]:
        return [item for item in self.checked if not item.input.builtin]

    def explain(self, result: Result) -> Error:
        log = result.error_log + result.log
        if duplicate := runner.MULTIPLY_DEFINED.search(log):
            return self.duplicate(duplicate[1] or duplicate[2], log)
        if names := undefined_names(log):
            return LinkError("\n".join(map(self._undefined, names[:_MOST_EXPLAINED])), log)
        if excess := register_excess(log):
            return LinkError(self._too_many_registers(excess), log)
        if cause := self._debug_info_fault(log):
            return LinkError(cause, log)
        if result.culprit is not None:
            return self._refused(self.checked[result.culprit], result.status, log)
        if "UNRECOGNIZED_ARCH" in result.status or "couldn't initialize arch" in log:  # 12.8
            return self._unknown_gpu(result.status)
        if "UNRECOGNIZED_OPTION" in result.status or "INVALID_OPTION" in result.status:
            return self._bad_option(result.status)
        labels = ", ".join(item.input.label for item in self._users) or "no other input"
        options = " ".join(self.request.options.link_options)
        return LinkError(
            f"{self.backend} could not link {self.request.name} with {labels}"
            f"{options and f' and the options {options}'} ({result.status}).",
            log,
        )

    def duplicate(self, name: str, log: str) -> LinkError:
        labels = [item.input.label for item in self.checked if self._defines(item, [name])]
        where = " and in ".join([*labels, "one input", "another"][: max(len(labels), 2)])
        if len(labels) == 1:
            where = f"{labels[0]} and in another of its members or another input"
        # What the kernel calls must stay visible.
        fix = "rename one" if self._declaration(name) else "make the definitions static or inline"
        message = f"{name} is defined more than once: in {where}. Link only one of them, or {fix}."
        return LinkError(message, log)

    def reported_mismatch(self, name: str, report: str, log: str) -> PrototypeError:
        where = ", ".join(item.input.label for item in self._users if self._defines(item, [name]))
        if declaration := self._declaration(name):
            problem = "the linker says that their sizes differ"
            error = prototypes.mismatch(declaration, where or "an input", report, problem)
            return PrototypeError(error.message, log)
        return PrototypeError(
            f"One input declares {name} differently from its definition in {where or 'another'}. "
            "Make them agree.",
            log,
        )

    def _symbols(self, item: Checked) -> list[str]:
        if item.input.source:
            return self.symbols_of_source(item.input.source)
        return [symbol.name for symbol in item.symbols]

    def _defines(self, item: Checked, names: list[str]) -> str | None:
        symbols = list(item.symbols)
        if item.has_ltoir:
            symbols += stubs.defined_in(item.input, names, self.request.target, self.backend)
        return next((s.name for s in symbols if s.name in names and not s.weak), None)

    def _declaration(self, name: str) -> Declaration | None:
        declarations = self.request.ir.declarations if self.request.ir else ()
        return next((declared for declared in declarations if declared.name == name), None)

    def _undefined(self, name: str) -> str:
        causes = [cause for item in self._users if (cause := self._why_not_from(item, name))]
        homes = {symbol: item.input.label for item in self._users for symbol in self._symbols(item)}
        if not causes:
            for close in difflib.get_close_matches(name, homes, n=2, cutoff=0.6):
                causes.append(f"{homes[close]} defines {close}. Did you mean that?")
        if not causes:
            labels = ", ".join(item.input.label for item in self._users)
            causes.append(f"It was not found in {labels}." if labels else "Nothing is linked.")
            causes.append("Add the file that defines it to link=[...].")
        if declaration := self._declaration(name):
            causes.append(f"The kernel expects: {prototypes.expected_text(declaration)}")
        heading = f"Undefined symbol '{name}' in {self.request.name}."
        return "\n  ".join([heading, *causes])

    def _why_not_from(self, item: Checked, name: str) -> str | None:
        label, contents = item.input.label, item.contents
        mangled = re.compile(rf"_Z(N.*?)?{len(name)}{re.escape(name)}(?(1)E|)")
        cxx_name = next(filter(mangled.match, self._symbols(item)), None)
        declaration = self._declaration(name)
        if not cxx_name and declaration and item.has_ltoir and not item.input.source:
            cxx_name = self._defines(item, [mangle(declaration)])
        if cxx_name:
            return f'{label} has it under the C++ name {cxx_name}. Declare it extern "C" there.'
        if cause := only_for_other_gpus(item, name, self.request.target.arch) or lacks_rdc(item):
            return cause
        if contents.understood and not contents.codes:
            return f"{label} has no device code. Compile its source as CUDA: `nvcc -dc -x cu`."
        source = item.input.source
        if source and re.search(rf"\b{re.escape(name)}\s*\([^;{{}}]*\{{".encode(), source.data):
            return (
                f"{label} mentions it but does not export it. It must be "
                'extern "C" __device__, and neither static, inline nor a template.'
            )
        return None

    def _too_many_registers(self, excess: RegisterExcess) -> str:
        limit, name, needed = excess
        homes = [
            item
            for item in self.checked
            if any(code.kind is Kind.CUBIN for code in item.codes) and self._defines(item, [name])
        ]
        advice = f"Allow {needed}: raise max_registers, or lower or remove launch_bounds."
        if homes and not homes[0].input.builtin:
            advice = f"Rebuild that file with `-maxrregcount={limit}`. Or a{advice[1:]}"
        where = f" in {homes[0].input.label}" if homes else ""
        return (
            f"{name}{where} needs {needed} registers, and {self.request.name} allows {limit}. "
            f"{advice}"
        )

    def _debug_info_fault(self, log: str) -> str | None:
        prebuilt = [i.input.label for i in self._users if i.has_ltoir and not i.input.source]
        if not prebuilt or (DEBUG_FLAG_CONFLICT not in log and UNREADABLE_DEBUG_INFO not in log):
            return None
        return (
            f"{self.backend} cannot link the debug information in the LTO-IR of "
            f"{' or '.join(prebuilt)}. Build that without debug and lineinfo (-G and -lineinfo), "
            'or as PTX, which cuda.compile gives with output="ptx".'
        )

    def _refused(self, item: Checked, status: str, log: str) -> Error:
        label, backend = item.input.label, self.backend
        if _TOO_NEW.search(status + log):
            needed = Version(backend.version.major, backend.version.minor + 1)
            return VersionMismatchError(
                f"{label} seems to be from a newer CUDA release than {backend}, or else it is "
                f"damaged.\n{checks.upgrade_advice(needed, backend)}",
                log,
            )
        target = self.request.target.arch
        offered = item.contents.codes
        # Which neighbouring architectures a cubin fits differs between releases.
        neighbours = [c for c in item.codes if c.kind is Kind.CUBIN and c.arch]
        is_neighbour = any(c.arch and c.arch.number != target.number for c in neighbours)
        if is_neighbour or any(rules.needs_suffix(code, target) for code in item.codes):
            return InputError(checks.wrong_architecture(item.input, offered, target), log)
        if cause := lacks_rdc(item):
            return InputError(cause, log)
        known = item.contents.kind is not None
        cause = "It may be damaged" if known else f"It does not look like {item.input.kind.value}"
        return InputError(
            f"{backend} refused {label} ({status}). {cause}; build it or copy it again.", log
        )

    def _bad_option(self, status: str) -> LinkError:
        arch = f"-arch={self.request.target.arch}"
        for option in [arch, *self.request.options.link_options]:
            if runner.run(
                self.backend, [], [*dict.fromkeys([arch, option])], option, only_try=True
            ).failed:
                if option == arch:
                    return self._unknown_gpu(status)
                return LinkError(
                    f"{self.backend} does not accept the option {option} ({status}). Remove it."
                )
        options = " ".join(self.request.options.link_options)
        return LinkError(
            f"{self.backend} does not accept these options together: {options}. Remove one."
        )

    def _unknown_gpu(self, status: str) -> LinkError:
        arch, backend = self.request.target.arch, self.backend
        known = libraries.supported_architectures()
        advice = f"Use one of {', '.join(f'sm_{number}' for number in known)}."
        if backend.version < (newer := libraries.nvrtc_version()) and arch.number in known:
            advice = checks.upgrade_advice(newer, backend)
        elif arch.number > known[-1]:
            advice = f"That GPU needs a later CUDA release. {advice}"
        return LinkError(f"{backend} cannot link for {arch} ({status}). {advice}")
