"""The Python interpreters that may be able to run a worker."""

import os
import re
import sys

_PYTHON = re.compile(r"python[\d.]*[dtw]{0,2}(\.exe)?", re.IGNORECASE)


def candidates() -> list[str]:
    """List the interpreters to try, likeliest first. The program itself is never among them.

    That is what ``sys.executable`` names in a frozen program, and often in an embedded Python.
    """
    if getattr(sys, "frozen", False):
        return []
    version = f"{sys.version_info.major}.{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"
    name = "python.exe" if sys.platform == "win32" else f"bin/python{version}"
    installed = [os.path.join(prefix, name) for prefix in (sys.exec_prefix, sys.base_exec_prefix)]
    return [
        path
        for path in (sys.executable or "", *installed)
        if _PYTHON.fullmatch(os.path.basename(path)) and os.access(path, os.X_OK)
    ]
