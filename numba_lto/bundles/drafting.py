"""The making of a bundle, as ``numba-lto build`` and ``numba-lto run --bundle`` share it.

Each process saves what it uses into a draft (`kernels.saving`), and the bundle changes at the end.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence

from .. import settings, takeover
from ..cache import bundles
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import CacheError, Error, SettingError

_ANY = [("", "numba_cuda", (), False)]
"""The target, host and versions of the results of a program that has no kernel."""


def has_contents(path: str) -> bool:
    """Tell whether the path is a plain file that is not empty."""
    return os.path.isfile(path) and os.path.getsize(path) > 0


class Drafting:
    def __init__(self, option: str, path: str, others: Sequence[str], *, is_portable: bool) -> None:
        """Have this process and its children save their kernels, also for the GPUs `others`."""
        self.bundle = Folder(path := os.path.abspath(path))
        self._marker = os.path.join(path, bundles.MARKER)
        if has_contents(path):
            raise SettingError(f"{option} would replace the file {path}. Name a folder.")
        try:
            self._listed()
        except CacheError:
            raise SettingError(
                f"{option} would replace {self._marker}, which does not describe a bundle. "
                "Name another folder, or delete that file."
            ) from None
        if os.path.isfile(path):
            os.unlink(path)
        elif os.path.exists(path) and not os.access(path, os.W_OK):
            raise SettingError(f"{path} cannot be written: it is read-only.")
        self.draft = takeover.Draft(tempfile.mkdtemp(prefix="numba_lto_"), is_portable, [*others])
        if not has_contents(self._marker):  # it must be a bundle even if this command fails
            self._update([], may_replace=False)
        os.environ[takeover.DRAFT_VARIABLE] = json.dumps(self.draft)
        self.draft.tell("start", None)
        for name, entry in self.bundle.read(self.bundle.names()):
            Folder(self.draft.folder).write(name, entry)

    def finish(
        self, command: str, say: Callable[[str], None], *, may_replace: bool = True
    ) -> tuple[int, int]:
        """Complete the bundle and report on it. Return the numbers of kernels and of failures.

        What belongs to no kernel replaces what the same `command` has left before.
        """
        draft = self.draft
        rows = [Row(*row) for row in draft.told("row")]
        count, notes, failures = len(rows), draft.told("note"), draft.told("failure")
        if loose := draft.told("loose entry"):
            for arch, host, versions, is_portable in {row.place[3:] for row in rows} or _ANY:
                kind = arch, host, dict(versions), is_portable
                rows.append(Row("(other results)", command, "", *kind, False, loose))
        try:
            if rows:
                self._update(rows, may_replace=may_replace)
        except (Error, OSError) as error:
            count, failures = 0, [*failures, f"{self.bundle.root} cannot be written: {error}"]
        finally:
            shutil.rmtree(self.draft.folder, ignore_errors=True)
        for text in *notes, *(f"{failure}\n" for failure in failures):
            say(f"numba-lto: {text}")
        return count, len(failures)

    def _listed(self) -> list[Row]:
        return bundles.rows_of(self.bundle.root) if has_contents(self._marker) else []

    def _update(self, built: Sequence[Row], *, may_replace: bool) -> None:
        """Copy these kernels from the draft, and drop those that they replace."""
        bundle, copy = self.bundle, Folder(self.draft.folder)
        if os.path.exists(bundle.root) and not os.path.isdir(bundle.root):
            return  # it is a device, such as /dev/null
        os.makedirs(bundle.root, exist_ok=True)
        with bundle.building(bundles.MARKER, settings.current().timeout):
            old, missing = self._listed(), {name for row in built for name in row.entries}
            for name, entry in copy.read(copy.names()):
                if name in missing or "keys" in entry.notes:  # those explain a miss
                    bundle.write(name, entry)
                    missing.discard(name)
            if missing:
                raise CacheError(f"its draft in {self.draft.folder} is not complete")
            places = {row.place for row in built if may_replace}
            rows = [*(row for row in old if row.place not in places and row not in built), *built]
            bundles.mark(bundle.root, rows)
            replaced = {name for row in old for name in row.entries}.intersection(bundle.names())
            for name in replaced.difference(*(row.entries for row in rows)):
                bundle.remove(name)
