"""The file that ``run --record`` writes and ``build --recording`` reads."""

import json
import os
import re
import sys
from typing import Any

from ..errors import Error, SettingError
from ..host import hosts
from ..kernels import source_tier
from ..kernels.protocol import KernelSpec
from ..process.activity import KernelReport

FORMAT = 1
SIZE_LIMIT = 64 << 20
_HEAD_SIZE = 4096
_HEAD = re.compile(r'\s*\{.*"(format"\s*:\s*\d|script_folder"\s*:|kernels"\s*:\s*\[)', re.DOTALL)
_FIELDS = {"module": str, "kernel": str, "signature": list, "arch": str}

Kernel = dict[str, Any]


class Recorder:
    def __init__(self, path: str, script: str) -> None:
        self._path = os.path.abspath(path)
        self._script_folder = os.path.dirname(os.path.abspath(script))
        self._kernels: list[object] = []

    def note(self, report: KernelReport) -> None:
        spec = report.spec
        if not (isinstance(spec, KernelSpec) and spec.is_kernel):
            return
        function = spec.dispatcher.py_func
        try:
            kernel = {
                "module": source_tier.importable_name(function.__module__),
                "kernel": function.__qualname__,
                "signature": hosts.of(spec.dispatcher).types_to_json(spec.argtypes),
                "arch": str(spec.request.target.arch),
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

    def text(self) -> str:
        folder = os.path.relpath(self._script_folder, os.path.dirname(self._path))
        return json.dumps({"format": FORMAT, "script_folder": folder, "kernels": self._kernels})


def is_recording(path: str) -> bool:
    """Say whether the file is a recording, of any format."""
    try:
        return _read(path).keys() >= {"format", "script_folder", "kernels"}
    except (OSError, ValueError):
        return False


def _read(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        head = file.read(_HEAD_SIZE)
        too_large = ValueError(f"it is larger than {SIZE_LIMIT >> 20} MiB")
        if os.fstat(file.fileno()).st_size > SIZE_LIMIT:
            raise too_large
        if not _HEAD.match(head.decode(json.detect_encoding(head), "ignore")):
            raise ValueError("it does not start as one" if head else "it is empty")
        data = head + file.read(SIZE_LIMIT)
    if len(data) > SIZE_LIMIT:  # a pipe does not tell its size
        raise too_large
    try:
        return dict(json.loads(data))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def load(path: str) -> tuple[str, list[Kernel]]:
    """Return the folder of the recorded script, and its kernels."""
    try:
        recording = _read(path)
        if recording["format"] != FORMAT:
            raise ValueError(f"it has format {recording['format']}, and not {FORMAT}")
        kernels = [{field: kernel[field] for field in _FIELDS} for kernel in recording["kernels"]]
        for kernel in kernels:
            for field, kind in _FIELDS.items():
                if not isinstance(kernel[field], kind):
                    raise ValueError(f"a kernel's {field} is {kernel[field]!r:.40}")
        folder = os.path.join(os.path.dirname(os.path.abspath(path)), recording["script_folder"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise SettingError(
            f"{path} is not a usable recording: {cause}. Make one with `numba-lto run --record`."
        ) from None
    return folder, kernels
