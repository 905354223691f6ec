import os
import random
import stat
import sys
import threading
import warnings
from pathlib import Path

import pytest
import support
from support import (
    command,
    cubin,
    finish,
    multiplies_by,
    posix_only,
    python,
    start_python,
    with_preamble,
)

import numba_lto
from numba_lto.cache import entry, layers
from numba_lto.cache.entry import Entry
from numba_lto.cache.folder import Folder
from numba_lto.cache.keys import Key, digest

FETCH = """
import os, signal, sys, time
from numba_lto.cache import layers
from numba_lto.cache.entry import Entry
from numba_lto.cache.keys import Key
def fetch(build):
    return layers.current().fetch(Key("link", "k", {"a": "b"}), build).blobs[0]
"""


def stored():
    return [Path(file.path) for file in layers.user_store().files()]


def test_format_1_stays_readable():
    data = bytes.fromhex(
        "4e4c544f010000007b0d805ce798b98e456ef98611360e393a897228e2c7b574a8ff696558ba92fc"
        "0c000000000000007b226c6f67223a202278227d0400000000000000636f64650000000000000000"
    )
    assert entry.decode("ab", data) == Entry((b"code", b""), {"log": "x"})
    assert entry.decode("another key", data) is None


def test_damaged_entries_are_misses(f_cu, runs):
    right = cubin(f_cu, cache=True)
    chance = random.Random(0)
    for damage in "flip", "cut":
        for path in stored():
            data = bytearray(path.read_bytes())
            at = chance.randrange(len(data))
            data[at:] = (
                [data[at] ^ 1 << chance.randrange(8), *data[at + 1 :]] if damage == "flip" else []
            )
            path.write_bytes(data)
        support.forget()
        runs()
        assert cubin(f_cu, cache=True) == right
        assert runs() == {"frontend": 1, "nvvm": 1, "nvrtc": 1, "link": 1}


def test_every_bit_is_covered():
    data = entry.encode("ab", Entry((b"code",), {"log": ""}))
    for bit in range(8 * len(data)):
        flipped = (int.from_bytes(data) ^ 1 << bit).to_bytes(len(data))
        assert entry.decode("ab", flipped) is None


@posix_only
def test_a_writer_killed_midway_leaves_nothing_and_blocks_nobody():
    # Exceeding the file size limit kills the process inside write().
    writer = start_python(f"""{FETCH}
import resource
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
fetch(lambda: Entry((bytes(5000),)))
""")
    writer.communicate()
    assert writer.returncode < 0
    assert [path.stat().st_size for path in stored()] == [1000]
    assert python(FETCH + "print(fetch(lambda: Entry((b'whole',))))") == "b'whole'"


def test_a_killed_builder_releases_those_who_wait():
    builder = start_python(FETCH + "fetch(lambda: (print(flush=True), time.sleep(600)))")
    builder.stdout.readline()
    waiter = start_python(FETCH + "print(flush=True); print(fetch(lambda: Entry((b'mine',))))")
    waiter.stdout.readline()
    builder.kill()
    builder.communicate()
    assert finish(waiter) == "b'mine'"


@pytest.mark.slow
def test_8_processes_build_each_entry_once(f_cu, tmp_path):
    f_cu.with_name("g.cu").write_text(support.source(name="g"))
    code = with_preamble("""
        import time
        open(f"ready{os.getpid()}", "w").close()
        while sum(name.startswith("ready") for name in os.listdir()) < 8:
            time.sleep(0.01)
        build(calls_f("project/f.cu", "project/g.cu", cache=True))
        print(*numba_lto.stats().values())
    """)
    outputs = list(map(finish, [start_python(code) for _ in range(8)]))
    counts = [list(map(int, output.split())) for output in outputs]
    assert list(map(sum, zip(*counts, strict=True))) == [1, 1, 2, 1]


def test_an_unwritable_cache_gives_one_warning_and_working_kernels(f_cu, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(f_cu / "cache"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for lto in True, False:
            assert multiplies_by(cubin(f_cu, lto=lto, cache=True), 111)
    assert [str(f_cu) in str(warning.message) for warning in caught] == [True]
    assert stored() == []


@posix_only
def test_a_write_that_fails_midway_gives_one_warning_and_leaves_nothing():
    # Python ignores SIGXFSZ, so a limit below any entry's size fails write() as a full disk does.
    output = python(f"""{FETCH}
import resource, warnings
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (32, 32))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for name in "ab":
        key = Key("link", name, {{}})
        print(len(layers.current().fetch(key, lambda: Entry((bytes(5000),))).blobs[0]))
print(*(warning.message for warning in caught))
""")
    assert output.startswith("5000\n5000\n")
    assert output.count("cannot write to its cache") == 1
    assert stored() == []


def test_the_least_recently_used_are_evicted(tmp_path):
    store = Folder(str(tmp_path / "store"), 100_000)
    names = [digest(str(number)) for number in range(30)]
    for age, name in enumerate(names):
        store.put(name, Entry((bytes(10_000),)))
        os.utime(store._path(name), (age, age))
        assert store.get(names[0])
        assert sum(file.size for file in store.files()) <= 100_000
    kept = [name for name in names if store.get(name)]
    assert len(kept) >= 7 and kept == [names[0], *names[1 - len(kept) :]]


def test_a_write_to_a_large_store_does_not_wait_for_the_eviction(tmp_path, monkeypatch):
    for number in range(400):
        Folder(str(tmp_path)).put(digest(str(number)), Entry(()))
    store, may_prune, prune = Folder(str(tmp_path), 100 << 10), threading.Event(), Folder.prune
    monkeypatch.setattr(Folder, "prune", lambda *given: may_prune.wait(10) and prune(*given))
    store.put(digest("new"), Entry(()))
    assert len(store.files()) == 401
    may_prune.set()
    support.wait_until(lambda: len(store.files()) == 100)
    assert store.get(digest("new"))


def test_a_hit_lists_no_folder(f_cu, monkeypatch, runs):
    cubin(f_cu, cache=True)
    support.forget()
    runs()
    monkeypatch.setattr(os, "scandir", None)
    cubin(f_cu, cache=True)
    assert runs() == {}


@pytest.mark.skipif(sys.platform != "linux", reason="it sets XDG_CACHE_HOME")
def test_the_default_folder_is_private(tmp_path, f_cu, monkeypatch):
    monkeypatch.delenv("NUMBA_LTO_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    support.forget()
    cubin(f_cu)
    assert stat.S_IMODE((tmp_path / "home" / "numba_lto").stat().st_mode) == 0o700


def test_verify_raises_if_the_cached_result_differs(monkeypatch):
    key = Key("link", "k", {"a": "b"})
    layers.current().fetch(key, lambda: Entry((b"old",)))
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    assert layers.current().fetch(key, lambda: Entry((b"old",))).blobs == (b"old",)
    with pytest.raises(numba_lto.CacheError, match="link result for k differs"):
        layers.current().fetch(key, lambda: Entry((b"new",)))


def test_the_command(f_cu, tmp_path):
    cubin(f_cu)
    (tmp_path / "cache" / "not ours").touch()
    count = len(stored())
    assert f"{count} entries" in command("cache", "info").stdout
    command("cache", "prune", "--size", "4KiB")
    assert 0 < len(stored()) < count
    command("cache", "clear")
    assert stored() == [] and (tmp_path / "cache" / "not ours").exists()
