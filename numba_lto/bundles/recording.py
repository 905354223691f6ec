"""The file that ``run --record`` writes and ``build --recording`` reads."""

import itertools
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from ..cache.bundles import read_json
from ..errors import Error, SettingError
from ..host import hosts
from ..process.activity import KernelReport

FORMAT = 1
_START = r'(?s)\s*\{.*"(format"\s*:\s*\d|script_folder"\s*:|kernels"\s*:\s*\[)'
_FIELDS = {"module": str, "kernel": str, "signature": list, "arch": str}

Kernel = dict[str, Any]


def text(path: str, folder: str, say: Callable[[str], None], built: Iterable[KernelReport]) -> str:
    """Return the recording, for the file `path`, of a script in `folder`."""
    kernels = {}
    for spec in (report.spec for report in built):
        try:
            if kernel := _described(spec):
                kernels[repr(kernel)] = kernel
        except Error as error:
            say(f"numba-lto: {spec} is not recorded: {error}")
    folder = os.path.relpath(folder, os.path.dirname(path))
    return json.dumps({"format": FORMAT, "script_folder": folder, "kernels": [*kernels.values()]})


def _described(spec: object) -> Kernel | None:
    # These import NumPy, which must not be loaded before the program has configured it.
    from ..kernels import protocol, source_tier

    if not (isinstance(spec, protocol.KernelSpec) and spec.is_kernel):
        return None
    module, name = spec.dispatcher.py_func.__module__, spec.dispatcher.py_func.__qualname__
    if module is None:
        raise SettingError("it belongs to no module")
    if "<locals>" in name and module.startswith("numba."):
        raise SettingError("Numba makes this kernel while the program runs")
    signature = hosts.of(spec.dispatcher).types_to_json(spec.argtypes)
    values = source_tier.importable_name(module), name, signature, str(spec.request.target.arch)
    return dict(zip(_FIELDS, values, strict=True))


def is_recording(path: str) -> bool:
    """Say whether the file is a recording, of any format."""
    try:
        return read_json(path, _START).keys() >= {"format", "script_folder", "kernels"}
    except (OSError, ValueError):
        return False


def load(path: str) -> tuple[str, list[Kernel]]:
    """Return the folder of the recorded script, and its kernels."""
    try:
        recording = read_json(path, _START)
        if recording["format"] != FORMAT:
            raise ValueError(f"it has format {recording['format']}, and not {FORMAT}")
        kernels = [{field: kernel[field] for field in _FIELDS} for kernel in recording["kernels"]]
        for kernel, (field, kind) in itertools.product(kernels, _FIELDS.items()):
            if not isinstance(kernel[field], kind):
                raise ValueError(f"a kernel's {field} is {kernel[field]!r:.40}")
        folder = os.path.join(os.path.dirname(os.path.abspath(path)), recording["script_folder"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise SettingError(
            f"{path} is not a usable recording: {cause}. Make one with `numba-lto run --record`."
        ) from None
    return folder, kernels
