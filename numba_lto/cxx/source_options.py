"""The options of a source, checked and in the form that the cache key covers."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..binaries import buffers, text
from ..binaries.arithmetic import EXACT, FAST, Arithmetic, asked_by
from ..errors import SettingError

_INCLUDE_DIR = re.compile(r"(?:-I|--include-path)[= ]?(.*)")
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)(?:[= ](.*))?")
_RESERVED = re.compile(
    r"--?(arch|gpu-architecture|dlto|dlink-time-opt|rdc|relocatable-device-code|dc|device-c|dw|"
    r"device-w|ewp|extensible-whole-program|optix-ir|no-source-include|[\w-]*pch[\w-]*)(?:[= ].*)?"
)
_MACRO_OPTION = re.compile(r"(?:-D|--define-macro|(-U|--undefine-macro))[= ]?(.*)", re.DOTALL)
# These choose nvcc's output, or add options that the key would not have.
_RESERVED_BY_NVCC = re.compile(
    r"--?(o|output-file|odir|output-directory|c|compile|E|preprocess|M[MDF]*|ptx|cubin|fatbin|cuda|"
    r"ltoir|lto|code|gpu-code|gencode|generate-code|optf|options-file|dryrun|run)(?:[= ].*)?"
)
# The argument of one of these can look like an option of nvcc's own.
_PASSES_ON = re.compile(r"-X[a-z]+|--[a-z]+-options")
_LISTS = {"-D": "-D", "-U": "-U", "-I": "-I", "--define-macro": "-D", "--undefine-macro": "-U"}
_LISTS |= {"--include-path": "-I", "-include": "-include=", "--pre-include": "-include="}
_LIST = re.compile(
    rf"(?s)(?:(?P<short>-[DUI])[= ]?|(?P<long>{'|'.join(_LISTS)})[= ])(?P<values>.*)"
)
_QUOTED = r'"(?:\\.|[^"\\])*"'
_LIST_ITEM = re.compile(rf"(?:{_QUOTED}|\\.|[^,])+")
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")


@dataclass(frozen=True)
class SourceOptions:
    include_dirs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    pre_includes: tuple[str, ...] = ()
    headers: tuple[tuple[str, bytes], ...] = ()
    fastmath: bool | None = None
    """With None the source is exact, unless the kernel's link options ask for something else."""
    compiler: str = "nvrtc"

    @property
    def arithmetic(self) -> Arithmetic:
        """Return what the source asks for itself, also through nvcc's variables."""
        flags = [flag for flag in self.flags if not _MACRO_OPTION.fullmatch(flag)]
        if self.compiler == "nvcc":
            for name in "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS":
                flags += os.environ.get(name, "").split()
        if self.fastmath is None:
            return asked_by(flags)
        return asked_by(flags) | (FAST if self.fastmath else EXACT)


NO_OPTIONS = SourceOptions()


def words(value: object, what: str) -> tuple[str, ...]:
    """Take one string or path, or several."""
    if value is None:
        return ()
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items: list[str] = list(value) if many else [value]  # type: ignore
    for item in items:
        if not isinstance(item, str | os.PathLike) or not os.fspath(item) or "\0" in str(item):
            raise SettingError(f"{what} takes a list of strings, and {item!r} is not usable.")
    return tuple(map(os.fsdecode, items))


def parse(
    label: str,
    include_dirs: object,
    defines: object,
    std: object,
    fastmath: object,
    options: object,
    headers: object = None,
    *,
    compiler: object = "nvrtc",
) -> SourceOptions:
    try:
        if compiler not in ("nvrtc", "nvcc"):
            raise SettingError(f'compiler must be "nvrtc" or "nvcc", not {compiler!r}.')
        if fastmath is not None and not isinstance(fastmath, bool):
            raise SettingError(f"fastmath must be True, False or None, not {fastmath!r}.")
        folders, flags, pre_includes = _sorted_out(words(options, "options"), compiler == "nvcc")
        parsed = SourceOptions(
            tuple(map(_absolute, [*words(include_dirs, "include_dirs"), *folders])),
            (*_define_flags(defines), *_standard_flag(std), *flags),
            tuple(pre_includes),
            _headers(headers),
            fastmath,
            str(compiler),
        )
        if compiler == "nvcc":
            _check_for_nvcc(parsed)
    except SettingError as error:
        raise SettingError(f"{label}: {error}") from None
    return parsed


def _sorted_out(options: Sequence[str], is_nvcc: bool) -> tuple[list[str], list[str], list[str]]:
    """Return the include folders, the other flags, and the files to include first."""
    if re.search(r"(?:-Xptxas|--ptxas-options)[=\s](?:.*[, ])?--?fmad\b", "\n".join(options)):
        raise SettingError(
            "the linker runs ptxas, so a source cannot give it -fmad. Give -fmad=false to the "
            "compiler itself."
        )
    folders, flags, pre_includes = [], [], []
    remaining = _as_nvcc_reads(options) if is_nvcc else iter(options)
    for option in remaining:
        if _RESERVED.fullmatch(option) or (is_nvcc and _RESERVED_BY_NVCC.fullmatch(option)):
            raise SettingError(f"remove the option {option}, which numba_lto controls.")
        if match := _INCLUDE_DIR.fullmatch(option):
            folders.append(match[1] or next(remaining, ""))
        elif match := _PRE_INCLUDE.fullmatch(option):
            pre_includes.append(match[1] or next(remaining, ""))
        else:
            flags.append(option)
    return folders, flags, pre_includes


def _as_nvcc_reads(options: Iterable[str]) -> Iterator[str]:
    """Yield each option with its argument in one word, and a list option once for each value."""
    remaining = iter(options)
    for option in remaining:
        if _PASSES_ON.fullmatch(option) or option in _LISTS:
            if (argument := next(remaining, None)) is None:
                raise SettingError(f"the option {option} needs an argument.")
            option = f"{option}={argument}"
        if (match := _LIST.fullmatch(option)) is None:
            yield option
            continue
        name = _LISTS[match["short"] or match["long"]]
        for value in _LIST_ITEM.findall(match["values"]):
            if name not in ("-D", "-U"):
                yield name + value.replace('"', "")
            elif _MACRO.fullmatch(value.partition("=")[0]):
                yield name + re.sub(rf"({_QUOTED})|\\(.)", lambda part: part[1] or part[2], value)
            else:
                raise SettingError(
                    f"nvcc splits the option {option} at commas, and {value!r} is not a macro. "
                    "Pass it in defines."
                )


def split_for_nvcc(flags: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the options for nvcc itself, and the macros, which must pass it unread."""
    options, macros = [], []
    remaining = iter(flags)
    for flag in remaining:
        if match := _MACRO_OPTION.fullmatch(flag):
            macros.append(("-U" if match[1] else "-D") + (match[2] or next(remaining, "")))
        else:
            options.append(flag)
    return tuple(options), tuple(macros)


def _check_for_nvcc(options: SourceOptions) -> None:
    for flag in split_for_nvcc(options.flags)[0]:
        if mark := re.search(r"[^\w+,./:@%= -]", flag):
            raise SettingError(
                f"nvcc would give the option {flag} to a shell, which reads the {mark[0]!r} in it. "
                "Pass macros in defines and folders in include_dirs."
            )
    for folder in options.include_dirs:
        if "\n" in folder:
            raise SettingError(f"nvcc cannot list {folder!r}, which has a line break.")
    for name, _ in options.headers:
        if not {"", ".", ".."}.isdisjoint(name.split("/")):
            raise SettingError(
                f"nvcc reads headers from files, so give {name!r} a relative name with no "
                '"." or ".." in it.'
            )


def _absolute(folder: str) -> str:
    """Make a path absolute. As for nvcc, "link/.." is the parent of the link's target."""
    plain, real = os.path.abspath(folder), os.path.realpath(folder)
    return plain if os.path.realpath(plain) == real or not os.path.isdir(folder) else real


def _mapping(what: str, value: object, example: str) -> Mapping[object, object]:
    if value is not None and not isinstance(value, Mapping):
        raise SettingError(f"{what} must be a mapping such as {example}, not {value!r}.")
    return value or {}


def _define_flags(defines: object) -> Iterable[str]:
    for name, value in _mapping("defines", defines, '{"N": 4}').items():
        if not isinstance(name, str) or not _MACRO.fullmatch(name):
            raise SettingError(f"{name!r} in defines is not a macro name.")
        body = str(int(value) if isinstance(value, bool) else value)
        if re.search("[\n\0]", body):
            raise SettingError(f"the value of {name} in defines must be on one line.")
        yield f"-D{name}" if value is None else f"-D{name}={body}"


def _standard_flag(std: object) -> list[str]:
    if std is None:
        return []
    if match := re.fullmatch(r"(?:c\+\+)?(03|1[147]|2[036])", str(std).lower()):
        return [f"-std=c++{match[1]}"]
    raise SettingError(f'std={std!r} is not a C++ standard. Use one such as "c++20".')


def _headers(headers: object) -> tuple[tuple[str, bytes], ...]:
    texts = {}
    for name, body in _mapping("headers", headers, '{"a.h": "..."}').items():
        if not isinstance(name, str) or not isinstance(body, str | bytes):
            raise SettingError(f"the header {name!r} needs a name and text.")
        data = buffers.as_bytes(body, name)
        if problem := text.problem(data):
            raise SettingError(f"the header {name!r} {problem}.")
        texts[name] = text.to_utf8(data)

    def with_full_names(includer: str) -> bytes:
        # NVRTC finds a header in memory only by its exact name, and never beside its includer.
        folder = posixpath.dirname(includer)

        def replace(match: re.Match[bytes]) -> bytes:
            name = posixpath.normpath(posixpath.join(folder, os.fsdecode(match[2])))
            return b'%b"%b"' % (match[1], os.fsencode(name)) if name in texts else match[0]

        return re.sub(rb'(#[ \t]*include[ \t]*)"([^"\n]+)"', replace, texts[includer])

    return tuple((name, with_full_names(name)) for name in sorted(texts))
