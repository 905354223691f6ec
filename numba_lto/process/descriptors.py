"""File descriptors, in a process that has few of them or has closed its standard streams."""

import contextlib
import errno
import os
import sys


def reserve_standard_streams() -> None:
    """Open the null device on each of 0, 1 and 2 that is closed.

    A pipe or file of ours would otherwise get that number, and with it the program's output.
    """
    with contextlib.suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(descriptor)


def spare() -> int:
    """Return how many more files this process may open."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    try:
        return limit - sum(int(name) < limit for name in os.listdir("/dev/fd"))
    except OSError as error:
        return 0 if error.errno == errno.EMFILE else limit
