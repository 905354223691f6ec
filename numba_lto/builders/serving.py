"""The main function of the build server. It loads the front end once, and then only forks."""

import contextlib
import ctypes
import gc
import importlib
import os
import select
import shutil
import signal
import site
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1


def serve(
    hosts: list[str], homes: tuple[str, str, bool], has_redirector: bool, scratch_folder: str | None
) -> None:
    """Take requests for loaded builders on the standard input, and for others on the output."""
    parent, requests, unloaded_requests = os.getppid(), socket.socket(fileno=0), os.dup(1)
    os.dup2(2, 1)
    # With these it finds the program's packages and toolkit, though it has not run ``site``.
    sys.prefix, sys.exec_prefix, site.ENABLE_USER_SITE = homes
    site.PREFIXES, tempfile.tempdir = [sys.prefix, sys.exec_prefix], scratch_folder
    if has_redirector:  # numba-cuda's .pth file imports it, and ours then puts its watcher in front
        watcher = sys.meta_path.pop(0)
        importlib.import_module("_numba_cuda_redirector")
        sys.meta_path.insert(0, watcher)
    gc.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the system reaps the builders
    from . import builder  # it may import only now that the installation is known

    builder.import_hosts(hosts)
    # An extension that the program registered before the host's own takes precedence over those.
    if _fork():
        os.dup2(unloaded_requests, 0)  # if 0 were free, a builder's socket would get that number
        parent = os.getppid()
    else:
        builder.load(hosts)
    os.close(unloaded_requests)
    _fork_builders(requests, parent, builder.serve)
    if scratch_folder:
        shutil.rmtree(scratch_folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _fork_builders(requests: socket.socket, parent: int, build: Callable[..., None]) -> None:
    # A process that the program forked outside Python can keep the socket open.
    while os.getppid() == parent:
        if select.select([requests], [], [], 0.5)[0]:
            message, ends, *_ = socket.recv_fds(requests, 1, 1)
            if not message:
                break
            with socket.socket(fileno=ends[0]) as end, contextlib.suppress(OSError):
                if _fork():
                    requests.close()
                    build(end)


def _fork() -> bool:
    """Return True in the child, which is killed when this process ends."""
    _wait_until_alone()
    gc.freeze()  # a collection in the child would write to every page
    parent = os.getpid()
    if os.fork():
        return False
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)
    return True


def _wait_until_alone() -> None:
    """Exit if another thread stays, since a lock that it holds would stay held in the child."""
    for thread in threading.enumerate():
        if thread.name == "numba_lto":
            thread.join()
    for _ in range(1000):
        if len(os.listdir("/proc/self/task")) == 1:
            return
        time.sleep(0.001)
    print("A library that the host imports has started a thread.", file=sys.stderr, flush=True)
    os._exit(1)
