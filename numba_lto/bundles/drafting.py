"""The making of a bundle, as ``numba-lto build`` and ``numba-lto run --bundle`` share it.

Each process saves what it uses into a draft (`kernels.saving`), and the bundle changes at the end.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence

from .. import settings, takeover
from ..cache import bundles
from ..cache.bundles import Row
from ..cache.folder import Folder
from ..errors import Error
from ..kernels import saving
from . import contents

_LOOSE = "(other results)"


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

    def finish(self, command: str) -> tuple[int, list[str], list[str]]:
        """Complete the bundle. Return the number of kernels, the notes and the failures.

        What belongs to no kernel replaces what the same `command` has left before.
        """
        draft, bundle = self.draft, self._bundle
        rows = [Row(*row) for row in draft.told("row")]
        count, failures = len(rows), draft.told("failure")
        try:
            if loose := draft.told("loose entry"):
                kinds = {row.place[3:]: row for row in rows}.values() or [_row_of_no_kernel()]
                named = {"name": _LOOSE, "which": command, "signature": "", "entries": loose}
                rows += [row._replace(**named) for row in kinds]  # type: ignore[arg-type]
            is_device = os.path.exists(bundle.root) and not os.path.isdir(bundle.root)
            if rows and not is_device:
                with bundle.building(bundles.MARKER, settings.current().timeout):
                    contents.update(bundle, self._copy, rows)
        except (Error, OSError) as error:
            count, failures = 0, [*failures, str(error)]
        finally:
            notes = draft.told("note")
            bundle.seal()
            shutil.rmtree(self.scratch, ignore_errors=True)
        return count, notes, failures


def _row_of_no_kernel() -> Row:
    versions = saving.versions("numba_cuda", is_portable=False)
    return Row("", "", "", "", "numba_cuda", versions, False, False, [])
