"""The places that the command line writes to. It replaces only files of the kind that it writes."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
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
        if os.path.exists(self.path):
            if not os.access(self.path, os.W_OK):
                raise SettingError(f"{self.path} cannot be written: it is read-only.")
            return
        folder = os.path.dirname(os.path.realpath(self.path))
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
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
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


@contextlib.contextmanager
def bundle_folder(path: str) -> Iterator[str]:
    """Make the folder of ``build -o``. For a device, such as /dev/null, the bundle is discarded."""
    if _has_contents(path):
        raise SettingError(f"-o would replace the file {path}. A bundle is a folder: name one.")
    if _has_contents(marker := os.path.join(path, bundles.MARKER)):
        try:
            bundles.rows_of(path)
        except CacheError:
            raise SettingError(
                f"-o would replace {marker}, which does not describe a bundle. "
                "Name another folder, or delete that file."
            ) from None
    if os.path.isfile(path):
        os.unlink(path)
    if os.path.exists(path) and not os.path.isdir(path):
        with tempfile.TemporaryDirectory(prefix="numba_lto_") as discarded:
            yield discarded
    else:
        os.makedirs(path, exist_ok=True)
        yield path
