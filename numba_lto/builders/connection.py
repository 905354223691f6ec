"""One builder, as the program sees it. It holds a core whenever it computes."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Collection
from pathlib import Path

from .. import _startup
from ..host.travel.packing import Packer
from ..kernels.protocol import SomeHost
from ..process import forks
from ..process.workers import cores, pool
from ..proof.fingerprint import Fingerprint
from ..proof.registrations import Foreign
from .messages import IDLE, Channel, Done, Order
from .server import SERVER, Unavailable

STALL_SECONDS = 2.0
_MOST_INHERITED_EXTENSIONS = 64
_open: "set[Connection]" = set()


class Connection:
    """A builder gets all its extensions with its first kernel, so that they keep their order."""

    def __init__(self, host: SomeHost, proof: Fingerprint, before: "Connection | None") -> None:
        """Ask for a builder that has these extensions and those of the builder `before`."""
        self.host, self.pid = host, 0
        self._proofs = [proof]
        if before and before.host is host and len(before._proofs) < _MOST_INHERITED_EXTENSIONS:
            self._proofs += before._proofs
        self._extensions = {foreign for each in self._proofs for foreign in each.used}
        self.packer = Packer(host.carrier, self._proofs)
        SERVER.start(_startup.imported_hosts())
        is_loaded = not any(each.precedes_host for each in self._extensions)
        self._channel = Channel(SERVER.request_builder(is_loaded=is_loaded), STALL_SECONDS)
        _open.add(self)

    def suits(self, host: SomeHost, extensions: Collection[Foreign]) -> bool:
        return host is self.host and self._extensions.issuperset(extensions) and self in _open

    def wait_until_ready(self) -> None:
        """Wait until the server has forked the builder, or raise `Unavailable`."""
        if not self.pid:
            try:
                pid = self._receive(SERVER.pid)
            except (EOFError, OSError) as error:
                SERVER.end(str(error) or "it has ended, or could not fork")
                raise Unavailable from None
            assert isinstance(pid, int)
            self.pid, SERVER.is_ready = pid, True

    def fill(self, order: Order, core: contextlib.ExitStack) -> Done:
        """Have the builder fill the order. `core` holds its core, except while it is idle."""
        self._channel.send(order)
        while (message := self._receive(self.pid)) == IDLE:
            core.close()
            self._receive(self.pid, is_idle=True)
            core.enter_context(cores.one_of(pool.size()))
            self._channel.send(None)
        assert isinstance(message, Done)
        if message.report is None:
            self.close()  # a failed link can leave nvJitLink holding a lock
        return message

    def _receive(self, pid: int, *, is_idle: bool = False) -> object:
        """Wait for a message. Raise `TimeoutError` if that process stops, or sleeps in vain."""
        incoming = select.poll()
        incoming.register(self._channel.socket, select.POLLIN)
        used, since = None, time.monotonic()
        while not incoming.poll(STALL_SECONDS * 250):
            state, now = _state_and_time(pid)
            is_busy = is_idle or state != "S" or now != used or _has_children(pid)
            if is_busy and state not in "Tt":
                used, since = now, time.monotonic()
            elif time.monotonic() - since > STALL_SECONDS and not incoming.poll(0):
                raise TimeoutError("it stalled")
        return self._channel.receive()

    def kill(self) -> None:
        """Kill the builder, which frees its locks in the cache. Any thread may call this."""
        with contextlib.suppress(OSError, ValueError):
            hung_up = select.poll()
            hung_up.register(self._channel.socket, 0)
            if self.pid and not hung_up.poll(0):  # until then the number is the builder's
                os.kill(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._channel.close()
        _open.discard(self)


@forks.reset_in_child
def _disown_all() -> None:
    while _open:
        _open.pop()._channel.close()


def kill_all() -> None:
    for connection in list(_open):
        connection.kill()


def _state_and_time(pid: int) -> tuple[str, list[bytes]]:
    """Return the state of a process, and its ticks of the processor as user and as system."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return fields[0].decode(), fields[11:13]


def _has_children(pid: int) -> bool:
    """Tell whether it has started a program. A builder that runs nvcc only waits."""
    return any(path.read_bytes() for path in Path(f"/proc/{pid}/task").glob("*/children"))
