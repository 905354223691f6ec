"""A builder: a fork of the server that builds copies of the program's kernels into the cache."""

import contextlib
import dataclasses
import gc
import importlib.metadata
import os
import pickle
import resource
import signal
import socket
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NoReturn, cast

from .. import settings, takeover
from ..errors import Error
from ..host import hosts, switch
from ..host.numba_core import toolkit
from ..host.travel.unpacking import Unpacker
from ..kernels import prefetch, routes
from ..kernels.protocol import SomeHost
from ..process import activity
from ..process.workers import cores, pool, protocol
from ..process.workers.main import STACK_SIZE
from ..proof.fingerprint import Fingerprint
from ..proof.values import Unprovable
from ..toolkit import libraries
from .messages import IDLE, Done, Order


def import_hosts(folders: Sequence[str]) -> None:
    settings.fix(settings.Settings(ahead=False))
    takeover.draft = None  # the program saves what it goes on to use
    pool.is_own_worker = True
    switch.enable()
    for folder in folders:
        hosts.load(folder)


def load(folders: Sequence[str]) -> None:
    """Do once, in the server, what the first build of each builder would have to."""
    for host in map(hosts.load, folders):
        host.load_front_end()
        host.warm_up()
    for name in libraries.TITLES:
        libraries.bindings(libraries.find(name))
    prefetch.warm_up(workers=0)


def serve(end: socket.socket) -> NoReturn:
    """Build what the program orders, until it closes the socket."""
    try:
        _settle_in()
        end.setblocking(True)
        pipe, unpacker = cast(IO[bytes], end.makefile("rwb", buffering=0)), None
        cores.idle = lambda: _idle(pipe)
        protocol.send(pipe, os.getpid())
        while order := pickle.loads(protocol.receive(pipe)):
            unpacker = unpacker or Unpacker(hosts.load(order.host).carrier)
            protocol.send(pipe, _fill(order, unpacker))
    finally:
        os._exit(0)


def _settle_in() -> None:
    # Numba's compiler for the CPU would import each package that has an entry point for it.
    vars(importlib.metadata)["entry_points"] = lambda **_: importlib.metadata.EntryPoints()
    gc.enable()
    threading.stack_size(STACK_SIZE)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    null = os.open(os.devnull, os.O_RDWR)
    for stream in 0, 1, 2:
        os.dup2(null, stream)
    with contextlib.suppress(OSError):  # short of memory, the system is to kill a builder first
        Path("/proc/self/oom_score_adj").write_text("1000")


@contextlib.contextmanager
def _idle(pipe: IO[bytes]) -> Iterator[None]:
    protocol.send(pipe, IDLE)
    try:
        yield
    finally:
        protocol.send(pipe, IDLE)
        protocol.receive(pipe)  # the reply comes with a core


def _fill(order: Order, unpacker: Unpacker) -> Done:
    before = activity.stats()
    reports: list[activity.KernelReport] = []
    activity.listeners[:] = [reports.append]
    try:
        _build(hosts.load(order.host), order, unpacker)
    except (Unprovable, pickle.UnpicklingError) as why:
        return Done(None, str(why), {})
    except Exception as error:
        # The launch meets the error itself.
        cause = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        report, obstacle = None, f"its build failed: {cause.splitlines()[0]}"
    else:
        report, obstacle = dataclasses.replace(reports[-1], spec=None), ""
    runs = {stage: count - before[stage] for stage, count in activity.stats().items()}
    return Done(report, obstacle, runs)


def _build(host: SomeHost, order: Order, unpacker: Unpacker) -> None:
    order.surroundings.adopt()
    toolkit.assume_always(order.arch.capability)
    host.carrier.adopt_settings(order.settings)
    if order.extensions:
        host.carrier.install(unpacker.loads(order.extensions))
    kernel, argtypes = unpacker.loads(order.kernel)
    unpacker.finish()
    # The copy gets a key of its own. This check only spares work that no launch could use.
    found = Fingerprint(host.carrier.rules, kernel, argtypes).key_parts
    for theirs, ours in zip(order.key_parts.items(), found.items(), strict=False):
        if theirs != ours:
            raise Unprovable(f"its copy differs in {theirs[0]}")
    routes.provide(host, kernel, argtypes, order.arch, is_launch=False)
