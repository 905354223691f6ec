"""The file that ``run --record`` writes and ``build --recording`` reads."""

import json
import os
import sys
from typing import Any

from ..activity import KernelReport
from ..errors import Error, SettingError

FORMAT = 1


class Recorder:
    def __init__(self, path: str, script: str) -> None:
        self._path = os.path.abspath(path)
        self._script_folder = os.path.dirname(os.path.abspath(script))
        self._kernels: list[dict[str, Any]] = []

    def note(self, report: KernelReport) -> None:
        from ..host import source_tier, type_text

        assert isinstance(report.job, tuple)
        dispatcher, argtypes = report.job
        function = dispatcher.py_func
        try:
            kernel = {
                "module": source_tier.importable_name(function.__module__),
                "kernel": function.__qualname__,
                "signature": [type_text.to_json(kind) for kind in argtypes],
                "arch": report.name.rpartition(" ")[2],
            }
            if function.__module__ is None:
                raise SettingError("it belongs to no module")
            if "<locals>" in function.__qualname__ and function.__module__.startswith("numba."):
                raise SettingError("Numba makes this kernel while the program runs")
        except Error as error:
            print(f"numba-lto: {report.name} is not recorded: {error}", file=sys.stderr)
        else:
            if kernel not in self._kernels:
                self._kernels.append(kernel)

    def save(self) -> None:
        folder = os.path.relpath(self._script_folder, os.path.dirname(self._path))
        with open(self._path, "w", encoding="utf-8") as file:
            json.dump({"format": FORMAT, "script_folder": folder, "kernels": self._kernels}, file)


def load(path: str) -> tuple[str, list[dict[str, Any]]]:
    """Return the folder of the recorded script, and its kernels."""
    try:
        with open(path, "rb") as file:
            recording = json.load(file)
        if recording["format"] != FORMAT:
            raise ValueError(f"it has format {recording['format']}, and not {FORMAT}")
        fields = ("module", "kernel", "signature", "arch")
        kernels = [{field: kernel[field] for field in fields} for kernel in recording["kernels"]]
        folder = os.path.join(os.path.dirname(os.path.abspath(path)), recording["script_folder"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SettingError(
            f"{path} is not a usable recording ({error!r}). Make one with `numba-lto run --record`."
        ) from None
    return folder, kernels
