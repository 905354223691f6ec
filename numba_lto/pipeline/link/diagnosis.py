"""Work out why a link failed. This may be slow, since it only runs after a failure."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress

from ...binaries import ptx, reader
from ...binaries.model import Kind, Malformed, Version
from ...cache.layers import Cache
from ...errors import Error, InputError, LinkError, VersionMismatchError
from ...toolkit import libraries, rules
from ...toolkit.result import Result
from ..nvrtc_stage import to_ptx
from ..request import BuildRequest
from . import checks, runner, stubs
from .checks import Checked
from .prototypes import text

_UNDEFINED = re.compile(r"(?:Undefined reference to|Unresolved extern \w+) '([^']+)'")
_TOO_NEW = re.compile(
    r"newer version of nvJitLink|OUTDATED_LIBRARY|Unsupported \.version|newer than"
)
_MOST_EXPLAINED = 5
_REGISTERS = re.compile(r"max regcount of (\d+) calls function '([^']+)' with regcount of (\d+)")
DEBUG_FLAG_CONFLICT = "'Debug Info Version': IDs have conflicting behaviors"
_UNREADABLE_DEBUG_INFO = "Producer: 'LLVM"


def register_excess(log: str) -> tuple[int, str, int] | None:
    """Return the lowest limit that a function exceeds, its name, and how many it needs."""
    found = _REGISTERS.findall(log)
    return min(((int(limit), name, int(needed)) for limit, name, needed in found), default=None)


def is_debug_fault(error: Error) -> bool:
    faults = (_UNREADABLE_DEBUG_INFO, "debug compile units", "overlapping non-identical data")
    return any(fault in error.log for fault in faults)


def undefined_names(log: str) -> list[str]:
    return list(dict.fromkeys(_UNDEFINED.findall(log)))


class Diagnosis:
    def __init__(self, request: BuildRequest, checked: Sequence[Checked], cache: Cache) -> None:
        self.request, self.checked, self._cache = request, checked, cache
        self.backend = libraries.backend()
        self.users = [item for item in checked if not item.input.builtin]
        self._labels = ", ".join(item.input.label for item in self.users)
        self._declared = {each.name: each for each in reversed(request.declarations)}

    def explain(self, result: Result) -> Error:
        log, status = result.error_log + result.log, result.status
        if duplicate := runner.MULTIPLY_DEFINED.search(log):
            return self.duplicate(duplicate[1] or duplicate[2], log)
        if names := undefined_names(log):
            return LinkError("\n".join(map(self._undefined, names[:_MOST_EXPLAINED])), log)
        if excess := register_excess(log):
            return LinkError(self._too_many_registers(*excess), log)
        prebuilt = [i.input.label for i in self.users if i.has_ltoir and not i.input.source]
        if prebuilt and (DEBUG_FLAG_CONFLICT in log or _UNREADABLE_DEBUG_INFO in log):
            return LinkError(
                f"{self.backend} cannot link the debug information in the LTO-IR of "
                f"{' or '.join(prebuilt)}. Build that without debug and lineinfo (-G and "
                '-lineinfo), or as PTX, which cuda.compile gives with output="ptx".',
                log,
            )
        if result.culprit is not None:
            return self._refused(self.checked[result.culprit], status, log)
        if "UNRECOGNIZED_ARCH" in status or "couldn't initialize arch" in log:  # 12.8
            return LinkError(self._unknown_gpu(status))
        if "UNRECOGNIZED_OPTION" in status or "INVALID_OPTION" in status:
            return LinkError(self._bad_option(status))
        options = " ".join(self.request.options.link_options)
        given = (self._labels or "no other input") + (options and f" and the options {options}")
        message = f"{self.backend} could not link {self.request.name} with {given} ({status})."
        return LinkError(message, log)

    def duplicate(self, name: str, log: str) -> LinkError:
        labels = [item.input.label for item in self.checked if self._defines(item, name)]
        where = " and in ".join(labels or ["one input", "another"])
        if len(labels) == 1:
            where += " and in another of its members or another input"
        # What the kernel calls must stay visible.
        fix = "rename one" if name in self._declared else "make the definitions static or inline"
        message = f"{name} is defined more than once: in {where}. Link only one of them, or {fix}."
        return LinkError(message, log)

    def other_prototype(self, name: str, report: str) -> str:
        where = ", ".join(item.input.label for item in self.users if self._defines(item, name))
        if name in self._declared:
            problem = "the linker says that their sizes differ"
            return text.mismatch(self._declared[name], where or "an input", report, problem)
        return (
            f"One input declares {name} differently from its definition in {where or 'another'}. "
            "Make them agree."
        )

    def _symbols(self, item: Checked) -> list[str]:
        if source := item.input.source:
            code = to_ptx(source, self.request, self._cache)
            return [symbol.name for symbol in ptx.defined_symbols(code.data)]
        return [symbol.name for symbol in item.symbols]

    def _defines(self, item: Checked, name: str) -> bool:
        hidden = stubs.defined_in(item.input, [name], self.request.target) if item.has_ltoir else []
        return any(symbol.name == name and not symbol.weak for symbol in item.symbols + hidden)

    def _undefined(self, name: str) -> str:
        causes = [cause for item in self.users if (cause := self._why_not_from(item, name))]
        if not causes:
            homes = {name: item.input.label for item in self.users for name in self._symbols(item)}
            for close in difflib.get_close_matches(name, homes, n=2, cutoff=0.6):
                causes.append(f"{homes[close]} defines {close}. Did you mean that?")
        if not causes:
            absence = f"It was not found in {self._labels}." if self.users else "Nothing is linked."
            causes = [absence, "Add the file that defines it to link=[...]."]
        if name in self._declared:
            causes.append(f"The kernel expects: {text.expected_text(self._declared[name])}")
        return "\n  ".join([f"Undefined symbol '{name}' in {self.request.name}.", *causes])

    def _why_not_from(self, item: Checked, name: str) -> str | None:
        label, source = item.input.label, item.input.source
        mangled = re.compile(rf"_Z(N.*?)?{len(name)}{re.escape(name)}(?(1)E|)")
        cxx_name = next(filter(mangled.match, self._symbols(item)), None)
        if not (cxx_name or source) and name in self._declared:
            guess = text.mangled(self._declared[name])
            cxx_name = guess if self._defines(item, guess) else None
        if cxx_name:
            return f'{label} has it under the C++ name {cxx_name}. Declare it extern "C" there.'
        if cause := self._only_for_other_gpus(item, name) or _lacks_rdc(item):
            return cause
        if item.contents.understood and not item.contents.codes:
            return f"{label} has no device code. Compile its source as CUDA: `nvcc -dc -x cu`."
        if source and re.search(rf"\b{re.escape(name)}\s*\([^;{{}}]*\{{".encode(), source.data):
            return (
                f"{label} mentions it but does not export it. It must be "
                'extern "C" __device__, and neither static, inline nor a template.'
            )
        return None

    def _only_for_other_gpus(self, item: Checked, name: str) -> str | None:
        target, unreadable = self.request.target.arch, None
        for unit in item.contents.units:
            codes = [code for code in unit.codes if code.relocatable]
            if not codes or any(rules.fits(code, target) for code in codes):
                continue
            cause, symbols = checks.wrong_architecture(item.input, codes, target, unit.member), None
            with suppress(Malformed):
                symbols = reader.defined_symbols(min(codes, key=lambda c: c.kind is Kind.LTOIR))
            if symbols is None:
                unreadable = unreadable or cause
            elif name in (symbol.name for symbol in symbols):
                return cause
        return unreadable

    def _too_many_registers(self, limit: int, name: str, needed: int) -> str:
        cubins = (i for i in self.checked if any(code.kind is Kind.CUBIN for code in i.codes))
        home = next((item.input for item in cubins if self._defines(item, name)), None)
        advice = f"Allow {needed}: raise max_registers, or lower or remove launch_bounds."
        if home and not home.builtin:
            advice = f"Rebuild that file with `-maxrregcount={limit}`. Or a{advice[1:]}"
        what = f"{name} in {home.label}" if home else name
        return f"{what} needs {needed} registers, and {self.request.name} allows {limit}. {advice}"

    def _refused(self, item: Checked, status: str, log: str) -> Error:
        label, backend, target = item.input.label, self.backend, self.request.target.arch
        if _TOO_NEW.search(status + log):
            needed = Version(backend.version.major, backend.version.minor + 1)
            return VersionMismatchError(
                f"{label} seems to be from a newer CUDA release than {backend}, or else it is "
                f"damaged.\n{checks.upgrade_advice(needed, backend)}",
                log,
            )
        # Which neighbouring architectures a cubin fits differs between releases.
        cubins = {code.arch.number for code in item.codes if code.kind is Kind.CUBIN and code.arch}
        if cubins - {target.number} or any(rules.needs_suffix(code, target) for code in item.codes):
            message = checks.wrong_architecture(item.input, item.contents.codes, target)
            return InputError(message, log)
        known = item.contents.kind is not None
        cause = "It may be damaged" if known else f"It does not look like {item.input.kind.value}"
        message = f"{backend} refused {label} ({status}). {cause}; build it or copy it again."
        return InputError(_lacks_rdc(item) or message, log)

    def _bad_option(self, status: str) -> str:
        arch, given = f"-arch={self.request.target.arch}", self.request.options.link_options

        def is_refused(*options: str) -> bool:
            return runner.run(self.backend, [], options, options[-1], only_try=True).failed

        if is_refused(arch):
            return self._unknown_gpu(status)
        for option in given:
            if is_refused(arch, option):
                return f"{self.backend} does not accept the option {option} ({status}). Remove it."
        together = " ".join(given)
        return f"{self.backend} does not accept these options together: {together}. Remove one."

    def _unknown_gpu(self, status: str) -> str:
        arch, backend = self.request.target.arch, self.backend
        known = libraries.supported_architectures()
        advice = f"Use one of {', '.join(f'sm_{number}' for number in known)}."
        if backend.version < (newer := libraries.nvrtc_version()) and arch.number in known:
            advice = checks.upgrade_advice(newer, backend)
        elif arch.number > known[-1]:
            advice = f"That GPU needs a later CUDA release. {advice}"
        return f"{backend} cannot link for {arch} ({status}). {advice}"


def _lacks_rdc(item: Checked) -> str | None:
    finished = set()
    for unit in item.contents.units:
        with suppress(Malformed):
            if not all(reader.examine(code).relocatable for code in unit.codes):
                finished.add(unit.member)
    if not finished:
        return None
    members = ", ".join(sorted(finished))
    return (
        f"{item.input.label}{members and f' ({members})'} was built without -rdc, so the linker "
        "takes nothing from it. Rebuild it with `nvcc -rdc=true` (or -dc)."
    )
