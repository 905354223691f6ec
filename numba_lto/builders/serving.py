"""The main function of the build server. It loads the front end once, and then only forks."""

import contextlib
import ctypes
import gc
import importlib
import json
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

from .server import Installation

_PR_SET_PDEATHSIG = 1
_LONGEST_MESSAGE = 1 << 16


def serve() -> None:
    program, requests = os.getppid(), socket.socket(fileno=0)
    message, (unloaded_requests,), *_ = socket.recv_fds(requests, _LONGEST_MESSAGE, 1)
    installation = Installation(*json.loads(message))
    _adopt(installation)
    gc.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the system reaps the builders
    from . import builder  # it may import only now that the installation is known

    builder.import_hosts(installation.hosts)
    # An extension that the program registered before the host's own takes precedence over those.
    if _fork():
        os.dup2(unloaded_requests, 0)  # if 0 were free, a builder's socket would get that number
        _fork_builders(requests, os.getppid())
    else:
        os.close(unloaded_requests)
        builder.load(installation.hosts)
        _fork_builders(requests, program)
    if installation.scratch_folder:
        shutil.rmtree(installation.scratch_folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _adopt(installation: Installation) -> None:
    sys.prefix, sys.exec_prefix = installation.prefix, installation.exec_prefix
    site.PREFIXES, site.ENABLE_USER_SITE = [sys.prefix, sys.exec_prefix], installation.has_user_site
    tempfile.tempdir = installation.scratch_folder
    watcher = sys.meta_path.pop(0)  # ours, which the .pth files leave in front
    for name in installation.first_imports:
        importlib.import_module(name)
    sys.meta_path.insert(0, watcher)


def _fork_builders(requests: socket.socket, parent: int) -> None:
    from . import builder

    # A process that the program forked outside Python can keep the socket open.
    while os.getppid() == parent:
        if select.select([requests], [], [], 0.5)[0]:
            message, ends, *_ = socket.recv_fds(requests, 1, 1)
            if not message:
                break
            with socket.socket(fileno=ends[0]) as end, contextlib.suppress(OSError):
                if _fork():
                    requests.close()
                    builder.serve(end)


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
