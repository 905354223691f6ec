"""Work out why a link failed. This may be slow, since it only runs after a failure."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..binaries import reader
from ..binaries.model import Code, Kind, Malformed, Version
from ..errors import Error, InputError, LinkError, PrototypeError, VersionMismatchError
from ..toolchain.libraries import Backend
from ..tools.result import Result
from . import checks, link_tool, prototypes
from .checks import Checked
from .request import BuildRequest, Declaration, Input

_UNDEFINED = re.compile(r"(?:Undefined reference to|Unresolved extern \w+) '([^']+)'")
_TOO_NEW = re.compile(
    r"newer version of nvJitLink|OUTDATED_LIBRARY|Unsupported \.version|newer than"
)
_MANGLED_TYPES = {"char": "c", "short": "s", "int": "i", "long long": "x", "float": "f"}
_MANGLED_TYPES |= {"double": "d", "bool": "b", "void": "v"}
_MOST_EXPLAINED = 5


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
        if duplicate := link_tool.MULTIPLY_DEFINED.search(log):
            return self.duplicate(duplicate[1] or duplicate[2], log)
        if names := list(dict.fromkeys(_UNDEFINED.findall(log))):
            return LinkError("\n".join(map(self._undefined, names[:_MOST_EXPLAINED])), log)
        if result.culprit is not None:
            return self._refused(self.checked[result.culprit], result.status, log)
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
        return LinkError(
            f"{name} is defined more than once: in {where}. Link only one of them, or make the "
            "definitions static or inline.",
            log,
        )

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
        if item.has_ltoir:
            arch = self.request.target.arch
            if found := link_tool.defined_in_ltoir(names, item.input, arch, self.backend):
                return found
        return next((s.name for s in item.symbols if s.name in names and not s.weak), None)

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
            cxx_name = self._defines(item, [_mangle(declaration)])
        if cxx_name:
            return f'{label} has it under the C++ name {cxx_name}. Declare it extern "C" there.'
        if cause := _lacks_rdc(item):
            return cause
        if contents.understood and not contents.codes:
            return f"{label} has no device code. Compile its source as CUDA, with `nvcc -dc`."
        source = item.input.source
        if source and re.search(rf"\b{re.escape(name)}\s*\([^;{{}}]*\{{".encode(), source.data):
            return (
                f"{label} mentions it but does not export it. It must be "
                'extern "C" __device__, and neither static, inline nor a template.'
            )
        if item.codes and len(item.codes) < len(contents.units):
            arch = self.request.target.arch
            return f"Some members of {label} have no code for {arch}. Rebuild them for it."
        return None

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
        if any(c.arch and c.arch.number != target.number for c in neighbours):
            return InputError(checks.wrong_architecture(item.input, offered, target), log)
        if cause := _lacks_rdc(item):
            return InputError(cause, log)
        known = item.contents.kind is not None
        cause = "It may be damaged" if known else f"It does not look like {item.input.kind.value}"
        return InputError(
            f"{backend} refused {label} ({status}). {cause}; build it or copy it again.", log
        )

    def _bad_option(self, status: str) -> LinkError:
        arch = f"-arch={self.request.target.arch}"
        for option in [arch, *self.request.options.link_options]:
            if link_tool.run(
                self.backend, [], [*dict.fromkeys([arch, option])], option, only_try=True
            ).failed:
                return LinkError(f"{self.backend} does not accept the option {option} ({status}).")
        options = " ".join(self.request.options.link_options)
        return LinkError(f"{self.backend} does not accept these options together: {options}")


def _lacks_rdc(item: Checked) -> str | None:
    finished = [unit for unit in item.contents.units if not all(map(_is_relocatable, unit.codes))]
    if not finished:
        return None
    members = ", ".join(sorted({unit.member for unit in finished if unit.member}))
    return (
        f"{item.input.label}{members and f' ({members})'} was built without -rdc, so the linker "
        "takes nothing from it. Rebuild it with `nvcc -rdc=true` (or -dc)."
    )


def _is_relocatable(code: Code) -> bool:
    try:
        return reader.examine(code).relocatable
    except Malformed:
        return True


def _mangle(declaration: Declaration) -> str:
    """The C++ name that the expected prototype would have, for plain types and their pointers."""
    pointers: list[str] = []
    encoded = ""
    for cxx in prototypes.parameter_types(declaration) or ["void"]:
        code = "P" * cxx.count("*") + _MANGLED_TYPES.get(cxx.rstrip("*"), "v")
        if code in pointers:
            code = f"S{pointers.index(code) - 1 if pointers.index(code) else ''}_"
        elif code.startswith("P"):
            pointers.append(code)
        encoded += code
    return f"_Z{len(declaration.name)}{declaration.name}{encoded}"
