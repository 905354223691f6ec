"""The layers below host/ under many threads. It needs no Numba, so free-threaded Python runs it."""

import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import numba_lto
from numba_lto.binaries.model import Arch, Kind
from numba_lto.cache import layers
from numba_lto.cache.entry import Entry
from numba_lto.cache.keys import Key
from numba_lto.pipeline import inputs
from numba_lto.pipeline.build import build
from numba_lto.pipeline.request import BuildRequest, Environment, Options, Target
from numba_lto.process.concurrency import SingleFlight


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(tmp_path / "cache"))


def on_32_threads(task, count):
    with ThreadPoolExecutor(32) as threads:
        return list(threads.map(task, range(count)))


def test_each_source_and_link_is_built_once():
    def task(number):
        factor = number % 4 + 111
        text = f"__global__ void k(float* a) {{ *a *= {factor if number % 5 else 'oops'}; }}"
        source = inputs.from_bytes(text.encode(), Kind.SOURCE, "k.cu")
        target, environment = Target(Arch(90)), Environment()
        request = BuildRequest("k", target, Options(lto=True), environment, (source,))
        try:
            cubin = build(request, layers.current()).linked.output
        except numba_lto.CompileError:
            return number % 5 == 0
        return struct.pack("<f", factor) in cubin

    links = numba_lto.stats()["link"]
    assert all(on_32_threads(task, 128))
    assert numba_lto.stats()["link"] == links + 4


def test_each_entry_is_built_once():
    built = []

    def task(number):
        name = str(number // 16)
        entry = layers.current().fetch(
            Key("link", "k", {"name": name}), lambda: built.append(name) or Entry((name.encode(),))
        )
        return entry.blobs == (name.encode(),)

    assert all(on_32_threads(task, 1600))
    assert sorted(built) == sorted(map(str, range(100)))


def test_a_waiter_takes_over_from_an_interrupted_leader():
    flights, started, release = SingleFlight(), threading.Event(), threading.Event()

    def interrupted():
        started.set()
        release.wait()
        raise KeyboardInterrupt

    with ThreadPoolExecutor(2) as threads:
        leader = threads.submit(flights.run, "key", interrupted)
        started.wait()
        waiter = threads.submit(flights.run, "key", lambda: "mine")
        with pytest.raises(TimeoutError):
            waiter.result(0.1)
        release.set()
        assert isinstance(leader.exception(), KeyboardInterrupt)
        assert waiter.result() == "mine"
