"""One builder after another, as the thread that feeds them sees them."""

import contextlib
import os
import pickle
import select
import signal
import time
from pathlib import Path
from typing import IO, Any

from .. import _startup
from ..host.travel.carrier import Carrier
from ..host.travel.packing import Packer
from ..kernels.protocol import Wanted
from ..process.workers import cores, pool, protocol
from ..proof.fingerprint import Fingerprint
from ..proof.registrations import Foreign
from ..proof.values import Unprovable
from .messages import Done, Order, Surroundings
from .server import SERVER, Unavailable

STALL_SECONDS = 2.0
_MOST_INHERITED_PROOFS = 64
_LARGEST_ORDER = 64 << 20


class Connection:
    """A builder gets all its extensions with its first kernel, so that they keep their order."""

    def __init__(self) -> None:
        self.pid, self._host = 0, ""
        self._pipe: IO[bytes] | None = None
        self._proofs: list[Fingerprint] = []
        """Those whose extensions the builder has. The next builder gets them too."""

    def prepare(self, wanted: Wanted) -> Order:
        """Pack the kernel, and ask for a new builder unless this one suits it."""
        carrier = wanted.host.carrier
        proof = Fingerprint(carrier.rules, wanted.kernel, wanted.argtypes)
        if proof.is_vouched:
            raise Unprovable("it is vouched for, and its extensions could have side effects")
        if replaced := next(iter(proof.moment.replaced), None):
            raise Unprovable(f"the program has replaced {replaced}")
        if self._host != carrier.folder:
            self.close()
            self._host, self._proofs = carrier.folder, []
        suits = self._pipe and self._extensions().issuperset(proof.used)
        extensions = () if suits else self._replace_builder(carrier, proof)
        self._packer.read.update(*(each.functions for each in (proof, *self._proofs)))
        try:
            entries = carrier.entries(extensions)
            first = self._packer.dumps(entries) if entries else b""
            second = self._packer.dumps((wanted.kernel, wanted.argtypes))
            if len(first) + len(second) > _LARGEST_ORDER:
                raise ValueError(f"it reads more than {_LARGEST_ORDER >> 20} MiB")
        except Exception as error:
            self.close()  # the packer takes it that the builder has all that was packed
            self._proofs = []  # an extension that cannot travel must not hold up other kernels
            raise Unprovable(f"it cannot be copied: {error}") from None
        around, settings = Surroundings.of_program(), carrier.settings()
        return Order(around, self._host, settings, first, second, wanted.arch, proof.key_parts)

    def _replace_builder(self, carrier: Carrier, proof: Fingerprint) -> set[Foreign]:
        """Ask for a new builder, and return the extensions that it is to get."""
        self.close()
        self._proofs = [proof, *self._proofs[:_MOST_INHERITED_PROOFS]]
        self._packer, extensions = Packer(carrier, for_pickle=False), self._extensions()
        SERVER.start(_startup.imported_hosts())
        is_loaded = not any(each.precedes_host for each in extensions)
        self._pipe = SERVER.request_builder(is_loaded=is_loaded, timeout=STALL_SECONDS)
        return extensions

    def _extensions(self) -> set[Foreign]:
        return {foreign for proof in self._proofs for foreign in proof.used}

    def wait_until_ready(self) -> None:
        """Wait until the server has forked the builder, or raise `Unavailable`."""
        try:
            self.pid = self.pid or self._receive(SERVER.pid)
        except (EOFError, OSError) as error:
            SERVER.end(str(error) or "it has ended, or could not fork")
            raise Unavailable from None
        SERVER.is_ready = True

    def fill(self, order: Order, core: contextlib.ExitStack) -> Done:
        """Have the builder fill the order. `core` holds its core, except while it is idle."""
        assert self._pipe
        protocol.send(self._pipe, order)
        while not isinstance(done := self._receive(self.pid), Done):
            core.close()
            self._receive(self.pid, is_idle=True)
            core.enter_context(cores.one_of(pool.size()))
            protocol.send(self._pipe, None)
        if done.report is None:
            self.close()  # a failed link can leave nvJitLink holding a lock
        return done

    def _receive(self, pid: int, *, is_idle: bool = False) -> Any:
        """Wait for a message. Raise `TimeoutError` if that process stops, or sleeps in vain."""
        assert self._pipe
        incoming = select.poll()
        incoming.register(self._pipe, select.POLLIN)
        used, since = None, time.monotonic()
        while not incoming.poll(STALL_SECONDS * 250):
            state, now = _state_and_time(pid)
            is_busy = is_idle or state != "S" or now != used or _has_children(pid)
            if is_busy and state not in "Tt":
                used, since = now, time.monotonic()
            elif time.monotonic() - since > STALL_SECONDS and not incoming.poll(0):
                raise TimeoutError("it stalled")
        return pickle.loads(protocol.receive(self._pipe))

    def kill(self) -> None:
        """Kill the builder, which frees its locks in the cache. Any thread may call this."""
        if (pid := self.pid) and (pipe := self._pipe):
            with contextlib.suppress(OSError, ValueError):
                hung_up = select.poll()
                hung_up.register(pipe, 0)
                if not hung_up.poll(0):  # until then the number is the builder's
                    os.kill(pid, signal.SIGKILL)

    def close(self, *, kills: bool = True) -> None:
        if kills:
            self.kill()
        if self._pipe:
            self._pipe.close()
        self.pid, self._pipe = 0, None


def _state_and_time(pid: int) -> tuple[str, list[bytes]]:
    """Return the state of a process, and its ticks of the processor as user and as system."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return fields[0].decode(), fields[11:13]


def _has_children(pid: int) -> bool:
    """Tell whether it has started a program. A builder that runs nvcc only waits."""
    return any(path.read_bytes() for path in Path(f"/proc/{pid}/task").glob("*/children"))
