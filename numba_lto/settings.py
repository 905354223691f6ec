"""Every setting, parsed in one place. The environment is read anew for each build."""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from .errors import SettingError

SWITCH = "NUMBA_CUDA_ENABLE_PYNVJITLINK"


def parse_flag(text: str) -> bool:
    word = text.strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True
    if word in ("0", "false", "no", "off"):
        return False
    raise ValueError("use 1, true, yes or on, or 0, false, no or off")


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?)\s*(?:([kmgt])(i?b)?|b)?", text.strip().lower())
    if not match:
        raise ValueError("use a number of bytes, or a size such as 500MB or 2GiB")
    number, prefix, unit = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1000 if unit == "b" else 1024) ** power)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text):
        raise ValueError("use a whole number, 0 or more")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (seconds := float(text)) > 0:
            return min(seconds, 1e6)  # longer waits overflow the timers of some platforms
    raise ValueError("use a number of seconds above 0")


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"use one of {', '.join(choices)}")
        return text.lower()

    return parse


def _folder(text: str) -> str:
    path = os.path.expanduser(text)
    if re.match(r"~(/|$)", path):
        raise ValueError("this user has no home folder, so write the path without ~")
    return os.path.abspath(path)


def _folders(text: str) -> tuple[str, ...]:
    return tuple(_folder(part) for part in text.split(os.pathsep) if part)


@dataclass(frozen=True)
class Settings:
    """Has each setting with its parser and its default. The variable is named after the field."""

    workers: Annotated[int | None, _count] = None
    ahead: Annotated[bool, parse_flag] = True
    timeout: Annotated[float, _seconds] = 600.0
    backend: Annotated[str | None, _one_of("nvjitlink", "driver")] = None
    cache: Annotated[str, _one_of("off", "content", "on", "verify")] = "on"
    cache_dir: Annotated[str | None, _folder] = None
    cache_size: Annotated[int, parse_size] = 2 << 30
    bundles: Annotated[tuple[str, ...], _folders] = ()
    strict_bundles: Annotated[bool, parse_flag] = False
    remote: Annotated[str | None, str] = field(default=None, repr=False)
    remote_key: Annotated[str | None, str] = field(default=None, repr=False)
    remote_read_only: Annotated[bool, parse_flag] = False
    check_prototypes: Annotated[bool, parse_flag] = True
    log: Annotated[str | None, _one_of("debug", "info", "warning", "error")] = None


_PARSERS = {name: hint.__metadata__[0] for name, hint in Settings.__annotations__.items()}
VARIABLES = tuple(f"NUMBA_LTO_{name.upper()}" for name in _PARSERS)
_fixed: Settings | None = None


def fix(chosen: Settings) -> None:
    """Use these from now on, whatever the environment says. Builders and bundle builds do."""
    global _fixed
    _fixed = chosen


def current() -> Settings:
    return _fixed or _parse(tuple(os.environ.get(variable, "") for variable in VARIABLES))


@functools.lru_cache(maxsize=1)
def _parse(texts: tuple[str, ...]) -> Settings:
    values = {}
    for (name, parser), variable, text in zip(_PARSERS.items(), VARIABLES, texts, strict=True):
        if text.strip():
            try:
                values[name] = parser(text.strip())
            except ValueError as fix:
                raise SettingError(f"{variable}={text!r} is not valid: {fix}.") from None
    if "remote" in values and "remote_key" not in values:
        raise SettingError(
            "NUMBA_LTO_REMOTE needs NUMBA_LTO_REMOTE_KEY, because its entries are code that will "
            "run. Set it to your team's secret (`openssl rand -hex 32` makes one), or unset "
            "NUMBA_LTO_REMOTE."
        )
    return Settings(**values)
