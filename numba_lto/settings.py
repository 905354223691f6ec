"""Every setting, parsed in one place. The environment is read anew for each build."""

import functools
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .errors import SettingError

SWITCH = "NUMBA_CUDA_ENABLE_PYNVJITLINK"


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    timeout: float = 600.0
    backend: str | None = None
    cache: str = "on"
    cache_dir: str | None = None
    cache_size: int = 2 << 30
    bundles: tuple[str, ...] = ()
    strict_bundles: bool = False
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
    return os.path.abspath(os.path.expanduser(text))


def _folders(text: str) -> tuple[str, ...]:
    return tuple(_folder(part) for part in text.split(os.pathsep) if part)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "workers": _count,
    "timeout": _seconds,
    "backend": _one_of("nvjitlink", "driver"),
    "cache": _one_of("off", "on", "all", "verify"),
    "cache_dir": _folder,
    "cache_size": parse_size,
    "bundles": _folders,
    "strict_bundles": parse_flag,
    "check_prototypes": parse_flag,
    "log": _one_of("debug", "info", "warning", "error"),
}
VARIABLES = tuple(f"NUMBA_LTO_{field.upper()}" for field in _PARSERS)


def current() -> Settings:
    return _parse(tuple(map(os.environ.get, VARIABLES)))


@functools.lru_cache(maxsize=1)
def _parse(texts: tuple[str | None, ...]) -> Settings:
    values = {}
    for (field, parser), variable, text in zip(_PARSERS.items(), VARIABLES, texts, strict=True):
        if text and text.strip():
            try:
                values[field] = parser(text.strip())
            except ValueError as fix:
                raise SettingError(f"{variable}={text!r} is not valid: {fix}.") from None
    return Settings(**values)
