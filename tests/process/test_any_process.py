"""Builds in processes that lack something: an interpreter, a home, streams, descriptors, locks."""

import errno
import os
import signal
import sys
import sysconfig

import pytest
import support
from numba import cuda
from support import builds, cubin, fork, multiplies_by, posix_only, source, wait_until

import numba_lto
from numba_lto.cache import layers
from numba_lto.process.workers import pool
from numba_lto.process.workers.worker import Worker

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:.*use of fork")]


@pytest.fixture
def own_pool(monkeypatch):
    def close_workers():
        pool._idle.clear()
        for worker in pool._workers():
            worker.close()

    close_workers()
    monkeypatch.setattr(pool, "_failed_interpreters", set())
    yield pool
    close_workers()


@pytest.fixture
def executable(tmp_path, monkeypatch, own_pool):
    def make(name, commands):
        (tmp_path / name).write_text(f"#!/bin/sh\n{commands}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(tmp_path / name))

    return make


def without_an_installed_python(monkeypatch, folder):
    sysconfig.get_config_vars()
    monkeypatch.setattr(sys, "exec_prefix", str(folder))
    monkeypatch.setattr(sys, "base_exec_prefix", str(folder))


@pytest.mark.parametrize(
    ("name", "frozen", "installed"),
    [("python", True, True), ("python-app", False, True), ("uwsgi", False, False)],
)
def test_the_program_is_not_started_again(
    executable, own_pool, tmp_path, monkeypatch, name, frozen, installed
):
    executable(name, f"touch {tmp_path}/started")
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    if not installed:
        without_an_installed_python(monkeypatch, tmp_path)
    builds()
    assert not (tmp_path / "started").exists()
    assert bool(own_pool._workers()) == (installed and not frozen)


@pytest.mark.parametrize("commands", ["exit 1", "kill -SEGV $$", None])
def test_with_no_python_that_starts(executable, tmp_path, monkeypatch, commands):
    executable("python", commands)
    if commands is None:
        monkeypatch.setattr(sys, "executable", None)
    without_an_installed_python(monkeypatch, tmp_path)
    builds()
    assert pool.size() == 0


def test_a_worker_that_never_becomes_ready(executable, monkeypatch):
    executable("python", "sleep 600")
    monkeypatch.setenv("NUMBA_LTO_TIMEOUT", "0.3")
    with pytest.raises(numba_lto.WorkerError, match=r"not become ready.*WORKERS=0") as caught:
        builds()
    assert "NUMBA_LTO_TIMEOUT" not in str(caught.value)
    monkeypatch.delenv("NUMBA_LTO_TIMEOUT")
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    builds()


@pytest.mark.parametrize(
    ("number", "workers", "advice"),
    [
        ("SIGTERM", "2", "no input is at fault. Build again"),
        ("SIGXCPU", "2", "raise `ulimit -t`"),
        ("SIGKILL", "2", "lower NUMBA_LTO_WORKERS"),
        ("SIGKILL", "1", "memory, give the program more"),
    ],
)
def test_a_worker_that_is_terminated(own_pool, monkeypatch, number, workers, advice):
    def exchange(worker, message):
        worker.process.send_signal(getattr(signal, number))
        return real(worker, message)

    real = Worker.exchange
    monkeypatch.setenv("NUMBA_LTO_WORKERS", workers)
    if number == "SIGXCPU":  # a Python that this ends before it is ready is passed over
        support.link(cuda.CUSource(source(5)))
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "exchange", exchange)
        with pytest.raises(numba_lto.WorkerError, match=f"{number}.*{advice}") as caught:
            support.link(cuda.CUSource(source(7)))
    assert "damaged" not in str(caught.value)
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "1")
    assert multiplies_by(support.link(cuda.CUSource(source(7))), 7)


def test_with_no_home(tmp_path, monkeypatch):
    def nobody(uid):
        raise KeyError(uid)

    for name in "HOME", "XDG_CACHE_HOME", "NUMBA_LTO_CACHE_DIR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", nobody)
    with pytest.warns(RuntimeWarning, match="no home folder. Point NUMBA_LTO_CACHE_DIR"):
        builds()
    assert support.calls_f(cache=True).stats.cache_path is None
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", "~/kernels")
    with pytest.raises(numba_lto.SettingError, match="without ~"):
        builds()
    assert os.listdir() == []
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(tmp_path / "kernels"))
    builds()
    assert layers.user_store().files()


@pytest.mark.parametrize("workers", ["0", "1"])
def test_with_closed_standard_streams(monkeypatch, workers):
    def check():
        os.closerange(0, 3)
        builds()
        for stream in range(3):  # as a daemon does
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        with pytest.raises(numba_lto.LinkError, match="Multiple definition"):
            support.link(cuda.CUSource(source(1)), cuda.CUSource(source(2)))

    monkeypatch.setenv("NUMBA_LTO_WORKERS", workers)
    fork(check)()


def test_with_sigpipe_at_its_default(monkeypatch):
    def check():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        builds()
        support.workers()[0].suspend()
        os.environ["NUMBA_LTO_TIMEOUT"] = "0.3"
        with pytest.raises(numba_lto.WorkerError, match="raise NUMBA_LTO_TIMEOUT"):
            numba_lto.Linker(cc=(9, 0)).add_cu(large)
        os.environ["NUMBA_LTO_TIMEOUT"] = "100"
        assert multiplies_by(support.link(cuda.CUSource(large)), 3)

    large = source(3, prefix=f"//{'x' * 300_000}\n")
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "1")
    fork(check)()


@pytest.mark.parametrize("spare", [8, 24])
def test_with_few_file_descriptors(tmp_path, monkeypatch, spare):
    import resource

    def check():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        taken = []
        with pytest.raises(OSError):
            while True:
                taken.append(os.dup(2))
        for descriptor in taken[:spare]:
            os.close(descriptor)
        assert multiplies_by(cubin(*paths), 9)

    paths = [tmp_path / f"{name}.cu" for name in "fghijklmnopq"]
    for path in paths:
        path.write_text(source(9, path.stem))
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "16")
    fork(check)()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_on_a_file_system_without_locks(monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    def die_with_the_lock():
        with store.building("a" * 64, 600):
            os._exit(0)

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr("fcntl.lockf", refuse)
    store = layers.user_store()
    fork(die_with_the_lock)()
    monkeypatch.setattr("numba_lto.cache.locks.time.sleep", None)
    with store.building("a" * 64, 600):
        pass


def test_a_wrapper_that_runs_python_as_its_child(executable, own_pool):
    executable("python", f'{sys.executable} "$@"; exit')
    builds()
    assert own_pool._workers()
    children = [child for wrapper in support.workers() for child in wrapper.children()]
    own_pool.kill_workers()
    wait_until(lambda: children and all(map(support.is_gone, children)))
