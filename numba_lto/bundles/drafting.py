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
from ..errors import CacheError, Error

_ANY = [("", "numba_cuda", (), False)]
"""The target, host and versions of the results of a program that has no kernel."""


class Drafting:
    def __init__(self, path: str, others: Sequence[str], *, is_portable: bool) -> None:
        """Have this process and its children save their kernels, also for the GPUs `others`."""
        self.scratch = tempfile.mkdtemp(prefix="numba_lto_")
        self._bundle, self._copy = Folder(path), Folder(os.path.join(self.scratch, "draft"))
        self.draft = takeover.draft = takeover.Draft(self._copy.root, is_portable, [*others])
        os.environ[takeover.DRAFT_VARIABLE] = json.dumps(self.draft)
        os.mkdir(self.draft.folder)
        self.draft.tell("start", None)
        for name, entry in self._bundle.read([*self._bundle.names()]):
            self._copy.put(name, entry)

    def finish(self, command: str, say: Callable[[str], None]) -> tuple[int, int]:
        """Complete the bundle and report on it. Return the numbers of kernels and of failures.

        What belongs to no kernel replaces what the same `command` has left before.
        """
        draft, bundle = self.draft, self._bundle
        rows = [Row(*row) for row in draft.told("row")]
        count, notes, failures = len(rows), draft.told("note"), draft.told("failure")
        try:
            if loose := draft.told("loose entry"):
                for arch, host, versions, is_portable in {row.place[3:] for row in rows} or _ANY:
                    kind = arch, host, dict(versions), is_portable
                    rows.append(Row("(other results)", command, "", *kind, False, loose))
            if rows and os.path.isdir(bundle.root):  # and not a device, such as /dev/null
                with bundle.building(bundles.MARKER, settings.current().timeout):
                    self._update(rows)
        except (Error, OSError) as error:
            count, failures = 0, [*failures, str(error)]
        finally:
            bundle.seal()
            shutil.rmtree(self.scratch, ignore_errors=True)
        for text in *notes, *(f"{failure}\n" for failure in failures):
            say(f"numba-lto: {text}")
        return count, len(failures)

    def _update(self, built: Sequence[Row]) -> None:
        """Copy these kernels from the draft, and drop those that they replace."""
        bundle, marker = self._bundle, os.path.join(self._bundle.root, bundles.MARKER)
        is_bundle = os.path.exists(marker) and os.path.getsize(marker)
        old = bundles.rows_of(bundle.root) if is_bundle else []
        missing = {name for row in built for name in row.entries}
        for name, entry in self._copy.read([*self._copy.names()]):
            if name in missing or "keys" in entry.notes:  # those explain a miss
                bundle.put(name, entry)
                missing.discard(name)
        if missing or bundle.write_error:
            cause = bundle.write_error or f"its draft in {self.scratch} is not complete"
            raise CacheError(f"{bundle.root} cannot be written: {cause}")
        places = {row.place for row in built}
        rows = [*(row for row in old if row.place not in places), *built]
        bundles.mark(bundle.root, rows)
        replaced = {name for row in old for name in row.entries} & bundle.names()
        for name in replaced.difference(*(row.entries for row in rows)):
            bundle.remove(name)
