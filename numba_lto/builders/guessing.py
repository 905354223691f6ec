"""Which kernels go to the builders: those that the program used before, and those it has listed."""

import atexit
import contextlib
import contextvars
import json
import weakref
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from .. import takeover
from ..binaries.model import Arch
from ..cache import layers
from ..errors import Error
from ..host import hosts
from ..kernels import decorated, source_tier
from ..kernels.protocol import ArgTypes, Dispatcher, Wanted
from ..pipeline.build import Built
from ..process import activity, forks
from ..proof.fingerprint import Fingerprint
from .record import Record, Use, builds_ahead

if TYPE_CHECKING:
    from .crew import Errand

_Errands = dict[tuple[ArgTypes, Arch], "Errand | None"]
"""Those of one kernel, with None for what the program builds itself. Nothing is guessed twice."""
_certain: contextvars.ContextVar[Sequence[Wanted]] = contextvars.ContextVar("certain", default=())


@contextlib.contextmanager
def certain_of(listed: Sequence[Wanted]) -> Iterator[None]:
    """Have the first miss in this context send all these kernels to builders, and wait for them."""
    token = _certain.set(listed if len(listed) > 1 else ())
    try:
        yield
    finally:
        _certain.reset(token)


class Guesses:
    def __init__(self) -> None:
        self._lock = forks.lock()
        self._reset()
        forks.reset_in_child(self._reset)

    def _reset(self) -> None:
        self._record: Record | None = None
        self._errands: weakref.WeakKeyDictionary[Dispatcher, _Errands] = weakref.WeakKeyDictionary()
        self._has_run_front_end = False

    def _current_record(self) -> Record | None:
        store = layers.current().store
        if not (store and builds_ahead()) or takeover.current:
            return None
        if self._record is None or self._record.store.root != store.root:
            self._record = Record(store)
        return self._record

    def could_help(self, wanted: Wanted) -> bool:
        """Tell whether a miss of this kernel suggests others. That of a new one says nothing."""
        with self._lock:
            record = self._current_record()
            is_remembered = record is not None and _use(wanted) in record
        return is_remembered or (builds_ahead() and wanted in _certain.get())

    def after_miss(
        self, wanted: Wanted, proof: Fingerprint | None, *, needs_front_end: bool
    ) -> None:
        """Start builders on the other kernels, and wait if one of them will be first with this."""
        if not self.could_help(wanted):
            return
        from . import crew  # a program that only hits never needs these
        from .server import SERVER

        is_certain = wanted in _certain.get()
        with self._lock:
            # A server that is ahead of the program spares it the loading of the front end.
            has_lead = SERVER.is_ready or SERVER.started_early
            is_ahead = needs_front_end and has_lead and not self._has_run_front_end
            own = wanted if (is_certain or is_ahead) and self._is_new(wanted) else None
            listed = _certain.get() if is_certain else self._remembered(wanted.arch)
            others = [w for w in dict.fromkeys(listed) if w != wanted and self._is_new(w)]
            for queued, errand in crew.queue(own, others, are_certain=is_certain).items():
                self._errands.setdefault(queued.kernel, {})[queued.argtypes, queued.arch] = errand
            mine = self._errand_of(wanted)
        if is_certain or not needs_front_end:
            crew.start_sources(others, are_certain=is_certain)
        if mine:
            if own:
                crew.start_sources([own], are_certain=True)
            if is_certain:
                mine.join()
            elif mine.is_taken and proof and (is_ahead or SERVER.is_ready):
                mine.join(proof)
            mine.withdraw()

    def _errand_of(self, wanted: Wanted) -> "Errand | None":
        """Return the kernel's errand. If it has none, it gets none later."""
        errands = self._errands.setdefault(wanted.kernel, {})
        return errands.setdefault((wanted.argtypes, wanted.arch), None)

    def _is_new(self, wanted: Wanted) -> bool:
        return (wanted.argtypes, wanted.arch) not in self._errands.get(wanted.kernel, ())

    def _remembered(self, arch: Arch) -> Iterator[Wanted]:
        """Yield the remembered kernels that exist by now, and note that they were guessed."""
        record, kernels = self._current_record(), decorated.by_name(source_tier.kernel_name)
        assert record
        for use in record.uses:
            if kernel := kernels.get((use.kernel, use.number)):
                with contextlib.suppress(Exception):
                    host = hosts.of(kernel)
                    argtypes = host.types_from_json(json.loads(use.signature))
                    record.note_guess(use)
                    yield Wanted(host, kernel, argtypes, arch)

    def note_built(
        self, wanted: Wanted, proof: Fingerprint | None, built: Built, report: activity.KernelReport
    ) -> None:
        """Note that the program has the kernel now. Call it before the report is published."""
        with self._lock:
            errand = self._errand_of(wanted)
        self._has_run_front_end |= any(s.miss and s.stage == "frontend" for s in report.steps)
        if errand:
            errand.withdraw()
            if report.hit and proof:
                errand.join(proof)  # its counts may still be on their way
            errand.guess.is_used = report.hit
            if not errand.is_guess and errand.guess.report:
                report.adopt_misses(errand.guess.report)
                errand.guess.report = None
        with self._lock:
            if (record := self._current_record()) and (use := _use(wanted)):
                record.note(use, was_compiled=not report.hit)
                record.note_files(_files_of(proof, built))

    def save(self) -> None:
        with self._lock:
            if self._record:
                self._record.save()


def _use(wanted: Wanted) -> Use | None:
    with contextlib.suppress(Error):  # some types cannot be recorded
        if (number := decorated.number_of(wanted.kernel)) is not None:
            signature = json.dumps(wanted.host.types_to_json(wanted.argtypes))
            return Use(source_tier.kernel_name(wanted.kernel), number, signature)
    return None


def _files_of(proof: Fingerprint | None, built: Built) -> Iterator[str]:
    """Yield the files of the program's own that a kernel came from."""
    for source in built.sources:
        yield from source.files
    if proof:
        homes = [function.__globals__ for function in proof.functions]
        homes += (vars(each) for each in proof.reached.values() if isinstance(each, ModuleType))
        for home in homes:
            if home.get("__file__") and not proof.rules.library.has_module(home.get("__name__")):
                yield home["__file__"]


GUESSES = Guesses()
atexit.register(GUESSES.save)
