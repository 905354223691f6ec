"""The places that the command line writes to. It replaces only files of the kind that it writes."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

from ..cache import bundles
from ..errors import CacheError, SettingError


@dataclass(frozen=True)
class OutputFile:
    option: str
    path: str
    kind: str
    is_of_kind: Callable[[str], bool]
    text: Callable[[], str]

    def check(self) -> None:
        """Raise `SettingError` if writing would fail, or would destroy another kind of file."""
        if os.path.isdir(self.path):
            raise SettingError(f"{self.option} {self.path} is a folder. Name a file.")
        if _has_contents(self.path) and not self.is_of_kind(self.path):
            raise SettingError(
                f"{self.option} would replace {self.path}, which is not a {self.kind}. "
                f"Give `{self.option} FILE` the name of a new file, or delete that one."
            )
        folder = os.path.dirname(os.path.realpath(self.path))
        if os.path.exists(self.path):
            _check_writable(self.path)
        elif not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise SettingError(
                f"{self.path} cannot be written: its folder is missing or read-only."
            )

    def write(self) -> None:
        self.check()  # the program may have put a file of its own there
        try:
            with open(self.path, "w", encoding="utf-8") as file:
                file.write(self.text())
        except BrokenPipeError:
            pass
        except OSError as error:
            raise SettingError(f"{self.path} cannot be written: {error.strerror}.") from None


def _has_contents(path: str) -> bool:
    """Tell whether the path is a plain file that is not empty."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _check_writable(path: str) -> None:
    if not os.access(path, os.W_OK):
        raise SettingError(f"{path} cannot be written: it is read-only.")


def bundle_folder(option: str, given: str) -> str:
    """Make a bundle's folder and return its path. A device, such as /dev/null, is left as it is."""
    path = os.path.abspath(given)
    if _has_contents(path):
        raise SettingError(f"{option} would replace the file {path}. Name a folder.")
    if _has_contents(marker := os.path.join(path, bundles.MARKER)):
        try:
            bundles.rows_of(path)
        except CacheError:
            raise SettingError(
                f"{option} would replace {marker}, which does not describe a bundle. "
                "Name another folder, or delete that file."
            ) from None
    if os.path.isfile(path):
        os.unlink(path)
    if not os.path.exists(path):
        os.makedirs(path, exist_ok=True)
    _check_writable(path)
    return path


def say(text: str) -> None:
    """Print to the standard error stream, which the program may have closed."""
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            print(text, file=sys.stderr, flush=True)
