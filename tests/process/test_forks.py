"""A child that is forked while another thread builds can build, whatever that thread was doing."""

import gc
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from llvmlite.binding import ffi
from numba import cuda
from numba.cuda.extending import intrinsic
from support import (
    SIGNATURE,
    build,
    builds,
    calls_f,
    cubin,
    fork,
    multiplies_by,
    posix_only,
    python,
    source,
    with_preamble,
)

import numba_lto
from numba_lto.cache import keys, layers
from numba_lto.host.numba_cuda import activation, hooks
from numba_lto.host.numba_cuda.adapter import HOST
from numba_lto.process import forks
from numba_lto.process.workers import children, pool
from numba_lto.toolkit import nvjitlink

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:.*use of fork")]


class Pause:
    """Stops the first thread that calls it, until the fork is over or for `seconds`."""

    def __init__(self, seconds=None):
        self.seconds = seconds
        self.reached, self.resumed = threading.Event(), threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            self.resumed.wait(self.seconds)

    @contextmanager
    def amid(self, task):
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(task)
            try:
                assert self.reached.wait(120)
                yield
            finally:
                self.resumed.set()
            future.result()


@pytest.mark.parametrize("stage", ["typing", "lowering"])
def test_amid_a_front_end_that_outlasts_the_fork(stage):
    pause = Pause()

    @intrinsic
    def same(context, x):
        def lower(context, builder, signature, arguments):
            pause()
            return arguments[0]

        if stage == "typing":
            pause()
        return x(x), lower

    @cuda.jit(device=True)
    def times_five(x):
        return same(x) * cuda.float32(5)

    @cuda.jit
    def kernel(a):
        a[0] = times_five(a[1])

    def settings():
        return gc.get_threshold(), warnings.filters, warnings._showwarnmsg_impl

    builds()
    before = settings()

    def check():
        assert settings() == before
        assert multiplies_by(build(kernel).cubin, 5)

    with pause.amid(lambda: build(kernel)):
        fork(check)()


def test_amid_short_work_under_any_lock():
    locks = [ffi.lib._lock, hooks.PATCHES._lock, activation.ACTIVATION._lock, layers._memory_lock]
    for lock in locks:
        pause, finished = Pause(0.1), []

        def hold(lock=lock, pause=pause, finished=finished):
            with lock:
                pause()
                finished.append(True)

        def check(lock=lock, finished=finished):
            with lock:
                assert finished

        with pause.amid(hold):
            fork(check)()


@pytest.mark.parametrize("outlasts", [False, True])
def test_amid_an_import(tmp_path, monkeypatch, outlasts):
    pause = Pause(None if outlasts else 0.2)
    (tmp_path / "slow.py").write_text("import numba_lto\nnumba_lto.pause()\nis_whole = True")
    monkeypatch.setattr(numba_lto, "__path__", [*numba_lto.__path__, str(tmp_path)])
    monkeypatch.setattr(numba_lto, "pause", pause, raising=False)
    monkeypatch.setattr(forks, "LONG_WAIT", 0.1 if outlasts else 60)

    def check():
        assert outlasts or sys.modules["numba_lto.slow"].is_whole
        assert __import__("numba_lto.slow").slow.is_whole

    with pause.amid(lambda: __import__("numba_lto.slow")):
        fork(check)()
    del sys.modules["numba_lto.slow"], numba_lto.slow


def test_amid_a_cached_property(monkeypatch):
    pause, real = Pause(), keys.digest
    monkeypatch.setattr(keys, "digest", lambda *parts: (pause(), real(*parts))[1])
    with pause.amid(lambda: keys.Key("link", "k", {}).digest):
        fork(lambda: keys.Key("link", "other", {}).digest)()


@pytest.mark.parametrize("has_interpreter", [True, False])
def test_amid_a_tool_in_this_process(f_cu, monkeypatch, has_interpreter):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    if not has_interpreter:
        monkeypatch.setattr(children, "interpreters", list)
    pause, real, stderr = Pause(), nvjitlink.link, os.fstat(2)
    monkeypatch.setattr(nvjitlink, "link", lambda *a, **k: (pause(), real(*a, **k))[1])

    def check():
        nvjitlink.link = real
        assert os.path.samestat(os.fstat(2), stderr)
        if has_interpreter:
            return builds()
        with pytest.raises(numba_lto.WorkerError, match="Fork before compiling"):
            builds()

    def after_the_advice():
        pause.reached.set()
        builds()

    if not has_interpreter:
        fork(after_the_advice)()
        monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    with pause.amid(lambda: cubin(f_cu)):
        fork(check)()


def test_a_child_does_not_keep_the_lock_of_its_parents_build(f_cu, monkeypatch):
    pause, real = Pause(), pool.run

    def run(work, description, *rest):
        if description.startswith("linking"):
            pause()
        return real(work, description, *rest)

    def check():
        assert multiplies_by(build(kernel).cubin, 111)
        assert numba_lto.stats()["link"] == 0  # it waited for the parent's

    monkeypatch.setattr(pool, "run", run)
    kernel = calls_f(f_cu)
    with pause.amid(lambda: build(kernel)):
        passed = fork(check)
    passed()


def test_a_child_finishes_a_precompile_itself(f_cu, device, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    pause, kernel = Pause(), calls_f(f_cu)
    monkeypatch.setattr(HOST, "link", lambda *a, run=HOST.link: (pause(), run(*a))[1])
    handle = numba_lto.precompile([(kernel, SIGNATURE)], wait=False)

    def check():
        handle.wait()
        assert handle.done() and kernel.signatures

    with pause.amid(handle.wait):
        fork(check)()


@pytest.mark.slow
def test_at_random_moments():
    stop = threading.Event()

    def keep_building():
        factor = 1000
        while not stop.is_set():
            factor += 1
            assert multiplies_by(cubin(cuda.CUSource(source(factor))), factor)

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(keep_building)
        forked = []
        for step in range(5):
            time.sleep(0.013 * step)
            forked.append(fork(builds))
        stop.set()
        future.result()
    for passed in forked:
        passed()


@pytest.mark.slow
def test_amid_the_first_build_and_with_nothing_on_stderr(f_cu):
    code = with_preamble("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        os.dup2(1, 2)
        thread = threading.Thread(target=lambda: build(calls_f(sys.argv[1])))
        thread.start()
        if not os.fork():
            build(calls_f(sys.argv[1]))
            sys.exit()
        print(os.wait()[1])
    """)
    assert python(code, f_cu) == "0"
