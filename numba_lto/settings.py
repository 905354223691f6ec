"""Every setting, parsed in one place. The environment is read anew for each build."""

import functools
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .errors import SettingError

SWITCH = "NUMBA_CUDA_ENABLE_PYNVJITLINK"


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    ahead: bool = True
    timeout: float = 600.0
    backend: str | None = None
    cache: str = "on"
    cache_dir: str | None = None
    cache_size: int = 2 << 30
    bundles: tuple[str, ...] = ()
    strict_bundles: bool = False
    remote: str | None = field(default=None, repr=False)
    remote_key: str | None = field(default=None, repr=False)
    remote_read_only: bool = False
    check_prototypes: bool = True
    log: str | None = None


def parse_flag(text: str) -> bool:
    word = text.strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True
    if word in ("0", "false", "no", "off"):
        return False
    raise ValueError("use 1, true, yes or on, or 0, false, no or off")


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?b)?|b)?", text.strip().lower())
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
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError("use a number of seconds above 0")
    return min(seconds, 1e6)  # longer waits overflow the timers of some platforms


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


_PARSERS: dict[str, Callable[[str], Any]] = {
    "workers": _count,
    "ahead": parse_flag,
    "timeout": _seconds,
    "backend": _one_of("nvjitlink", "driver"),
    "cache": _one_of("off", "content", "on", "verify"),
    "cache_dir": _folder,
    "cache_size": parse_size,
    "bundles": _folders,
    "strict_bundles": parse_flag,
    "remote": str,
    "remote_key": str,
    "remote_read_only": parse_flag,
    "check_prototypes": parse_flag,
    "log": _one_of("debug", "info", "warning", "error"),
}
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
