"""The remote cache, against a real S3 server on this machine and against a folder."""

import itertools
import logging
import os
import re
import shutil
import threading
import warnings
from pathlib import Path

import pytest
import support
from support import (
    build,
    calls_f,
    command,
    multiplies_by,
    posix_only,
    python,
    source,
    with_preamble,
)

import numba_lto
from numba_lto import settings
from numba_lto.cache import entry as entries
from numba_lto.cache import layers, remote_files, remote_timing
from numba_lto.cache.entry import Entry
from numba_lto.cache.keys import Key
from numba_lto.process import activity

pytest.importorskip("s3fs")
s3_server = pytest.importorskip("s3_server")
from fsspec.implementations.http import HTTPFileSystem  # noqa: E402
from fsspec.implementations.local import LocalFileSystem  # noqa: E402
from werkzeug.wrappers import Response  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:numba_lto cannot")
ALL_STAGES = {"frontend": 1, "nvvm": 1, "nvrtc": 1, "link": 1}


@pytest.fixture(scope="session")
def shared_server():
    with s3_server.S3Server() as server:
        # These stay set, so that a request that outlives its test cannot go elsewhere.
        os.environ.update(server.client_environment())
        os.environ.pop("AWS_PROFILE", None)
        yield server


@pytest.fixture
def server(shared_server, monkeypatch):
    server = shared_server
    server.bucket, server.released = server.new_bucket(), threading.Event()
    for variable, value in server.environment(server.bucket).items():
        monkeypatch.setenv(variable, value)
    yield server
    server.intercept, server.delay = lambda method: None, 0
    server.hides_what_is_missing = False
    server.released.set()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_REMOTE", (tmp_path / "remote").as_uri())
    monkeypatch.setenv("NUMBA_LTO_REMOTE_KEY", "the team's secret")
    return tmp_path / "remote"


@pytest.fixture(autouse=True)
def new_machine(fresh_state, tmp_path, monkeypatch):
    """Returns a function that ends this machine's program, and moves to an empty cache."""
    numbers = itertools.count()
    monkeypatch.setenv("NUMBA_LTO_CACHE", "on")
    # The tests of slow servers lower these. The others must also pass on a busy machine.
    for limit in "PATIENCE", "EXIT_WAIT", "_TOTAL_WAIT":
        monkeypatch.setattr(remote_timing, limit, 200)

    def move():
        end_program()
        monkeypatch.setenv("NUMBA_LTO_CACHE_DIR", str(tmp_path / f"machine{next(numbers)}"))
        support.forget()

    return move


def end_program():
    if remote := layers.current().remote:
        remote.finish()


def fetch(name, value):
    """What the cache has under `name`, which is `value` if it has nothing."""
    return (
        layers.current().fetch(Key("link", name, {"name": name}), lambda: Entry((value,))).blobs[0]
    )


def file_name(name):
    return Key("link", name, {"name": name}).digest


def refusal(code, status):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


def test_a_second_machine_compiles_nothing_and_sees_edits(server, f_cu, new_machine, runs, caplog):
    f_cu.write_text(source("K", prefix='#include "k.cuh"\n'))
    for factor in 111, 222:
        f_cu.with_name("k.cuh").write_text(f"#define K {factor}")
        assert multiplies_by(build(calls_f(f_cu)).cubin, factor)
        new_machine()
    assert runs() == ALL_STAGES | {"nvrtc": 2, "link": 2}

    moved = shutil.move(f_cu.parent, f_cu.parent.with_name("elsewhere")) / f_cu.name
    caplog.set_level(logging.INFO, activity.logger.name)
    for factor in 111, 222:
        moved.with_name("k.cuh").write_text(f"#define K {factor}")
        assert multiplies_by(build(calls_f(moved)).cubin, factor)
    assert runs() == {} and "from the remote cache" in caplog.text

    end_program()
    support.forget()
    server.requests.clear()
    assert multiplies_by(build(calls_f(moved)).cubin, 222)
    end_program()
    assert runs() == {} and server.requests == []


def test_the_entries_of_the_last_run_are_fetched_side_by_side(server, new_machine):
    names = [f"kernel {number}" for number in range(6)]
    layers.current().remote.program = program = file_name("program")
    for name in names:
        fetch(name, b"shared")
    new_machine()
    layers.current().remote.program = program
    server.requests.clear()
    others = threading.Barrier(len(names) - 1, timeout=60)
    numbers = itertools.count(1)

    def answer_only_together(method):
        if next(numbers) > 2:  # the first entry and the list come before the others
            others.wait()

    server.intercept = answer_only_together
    assert [fetch(name, b"built") for name in names] == [b"shared"] * len(names)
    end_program()
    assert server.requests == ["GET"] * (len(names) + 1)


@pytest.mark.parametrize("harm", ["changed", "renamed", "emptied", "other key", "other key's file"])
def test_an_entry_that_fails_its_signature_is_not_parsed(server, new_machine, monkeypatch, harm):
    fetch("a", b"first")
    fetch("b", b"second")
    new_machine()
    files = server.files(server.bucket)
    a, b = (next(path for path in files if path.endswith(file_name(name))) for name in "ab")
    if harm.startswith("other key"):
        monkeypatch.setenv("NUMBA_LTO_REMOTE_KEY", "another secret")
    if harm == "other key's file":
        fetch("a", b"theirs")
        new_machine()
        (theirs,) = server.files(server.bucket).keys() - files.keys()
        server.put(server.bucket, theirs, files[a])
    elif harm != "other key":
        forged = files[a][:32] + entries.encode(file_name("a"), Entry((b"forged",)))
        server.put(server.bucket, a, {"changed": forged, "renamed": files[b], "emptied": b""}[harm])

    with monkeypatch.context() as patch:
        patch.setattr(entries, "decode", lambda *_: pytest.fail("it was parsed"))
        assert list(layers.current().remote.read([file_name("a")])) == []
    assert fetch("a", b"built") == b"built"
    new_machine()
    assert fetch("a", b"built again") == b"built"
    if harm.startswith("other key"):
        assert server.files(server.bucket)[a] == files[a]


def test_read_only_uploads_nothing(server, new_machine, monkeypatch):
    fetch("a", b"shared")
    new_machine()
    monkeypatch.setenv("NUMBA_LTO_REMOTE_READ_ONLY", "1")
    server.requests.clear()
    layers.current().remote.program = file_name("program")
    assert (fetch("a", b"built"), fetch("b", b"built")) == (b"shared", b"built")
    end_program()
    assert set(server.requests) == {"GET"}


def test_a_miss_also_shares_what_the_machine_had(folder, new_machine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("NUMBA_LTO_REMOTE")
        fetch("a", b"old")
    fetch("a", b"built")
    end_program()
    assert not folder.exists()
    fetch("b", b"new")
    new_machine()
    assert (fetch("a", b"built"), fetch("b", b"built")) == (b"old", b"new")


def test_large_entries(server, new_machine, monkeypatch):
    monkeypatch.setattr(remote_files, "_FIRST_READ", 1000)
    large = os.urandom(50_000)
    fetch("a", large)
    new_machine()
    assert fetch("a", b"built") == large
    new_machine()
    monkeypatch.setenv("NUMBA_LTO_CACHE_SIZE", "40kB")
    server.requests.clear()
    assert fetch("a", large + b"built") == large + b"built"
    end_program()
    assert server.requests == ["GET", "HEAD"]  # its first bytes and its size, and no upload


@pytest.mark.parametrize("state", ["silent", "slow", "forbidden", "full", "no bucket"])
def test_a_bad_remote_costs_one_warning(server, monkeypatch, state):
    if state in ("silent", "slow"):
        monkeypatch.setattr(remote_timing, "PATIENCE", 0.2)
    if state == "no bucket":
        monkeypatch.setenv("NUMBA_LTO_REMOTE", "s3://no-such-bucket")
    server.delay = 0.3 if state == "slow" else 0
    server.intercept = lambda method: {
        "silent": lambda: server.released.wait() and None,
        "forbidden": lambda: refusal("AccessDenied", 403),
        "full": lambda: method == "PUT" and refusal("QuotaExceeded", 400),
    }.get(state, lambda: None)()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number in range(30):
            assert fetch(str(number), b"built") == b"built"
        end_program()
    (warning,) = (w for w in caught if w.category is RuntimeWarning)
    verb = "write to" if state in ("full", "no bucket") else "use"
    assert f"cannot {verb} the remote cache s3://" in str(warning.message)


def test_a_remote_that_may_not_be_listed_fills_and_serves(server, new_machine):
    server.hides_what_is_missing = True
    fetch("a", b"shared")
    new_machine()
    assert [fetch(name, b"built") for name in "ba"] == [b"built", b"shared"]
    assert layers.remote().try_out() is None


@pytest.mark.parametrize("error", [PermissionError, Exception])  # gcsfs and adlfs raise no OSError
def test_an_unreadable_object_is_a_miss_and_is_replaced(folder, new_machine, monkeypatch, error):
    def cat_file(self, path, stock=LocalFileSystem.cat_file, **span):
        if not (data := stock(self, path, **span)):
            raise error("it cannot be read")
        return data

    monkeypatch.setattr(LocalFileSystem, "cat_file", cat_file)
    fetch("a", b"shared"), fetch("b", b"shared")
    new_machine()
    next(folder.rglob(file_name("a"))).write_bytes(b"")
    for fresh in b"built", b"built again":
        assert [fetch(name, fresh) for name in "ab"] == [b"built", b"shared"]
        new_machine()


def test_uploads_and_the_list_go_on_when_the_patience_has_ended(server, new_machine, monkeypatch):
    layers.current().remote.program = program = file_name("program")
    fetch("a", b"shared")
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="too slowly"):
        patch.setattr(remote_timing.Patience, "wait", lambda *_: False)
        fetch("b", b"shared"), fetch("c", b"shared")
    new_machine()
    assert [fetch(name, b"built") for name in "abc"] == [b"shared"] * 3
    ((_, listing),) = layers.remote().read([program])
    assert listing.notes["names"] == list(map(file_name, "abc"))


def test_the_query_of_a_url_stays_a_query(monkeypatch):
    asked = []

    async def put(self, url, data):
        asked.append(url)

    monkeypatch.setattr(HTTPFileSystem, "_pipe_file", put)
    remote_files.RemoteFiles("http://127.0.0.1/team/?token=a/b", "key", 999).put("name", Entry(()))
    assert re.fullmatch(r"http://127.0.0.1/team/v1/\w{8}/name\?token=a/b", *asked)


@posix_only
def test_a_forked_child_does_not_close_its_parent_s_client(folder):
    code = """
        import os, weakref
        from numba_lto.cache import layers
        list(layers.remote().read(["a"]))
        system, _ = layers.remote().files._opened[os.getpid()]
        weakref.finalize(system, lambda: print(who))  # as adlfs does
        who = "parent" if os.fork() and os.wait() else "child"
    """
    assert python(code) == "parent"


def test_uploads_do_not_hold_up_the_exit(server, monkeypatch):
    monkeypatch.setattr(remote_timing, "EXIT_WAIT", 0.1)
    server.intercept = lambda method: method == "PUT" and server.released.wait() and None
    fetch("a", b"built")
    with pytest.warns(RuntimeWarning, match="uploads had not finished"):
        end_program()


def test_a_server_that_dies_midway(server, f_cu, new_machine, monkeypatch, runs):
    right = build(calls_f(f_cu)).cubin
    new_machine()
    runs()
    with s3_server.S3Server() as dying:
        for variable, value in dying.environment(server.bucket).items():
            monkeypatch.setenv(variable, value)
        assert fetch("a", b"built") == b"built"
        end_program()

        def half_an_answer(request, respond):
            respond("206 Partial Content", [("Content-Length", "1000")])
            yield b"NLTO"
            dying.stop()
            request["werkzeug.socket"].shutdown(2)

        dying.intercept = lambda method: half_an_answer
        monkeypatch.setattr(remote_timing, "PATIENCE", 0.3)
        with pytest.warns(RuntimeWarning, match="cannot use the remote cache") as caught:
            assert build(calls_f(f_cu)).cubin == right
    assert runs() == ALL_STAGES and len(caught) == 1


@pytest.mark.parametrize("kind", ["server", "folder"])
def test_eight_writers_at_once(request, tmp_path, kind):
    request.getfixturevalue(kind)
    chosen = settings.current()
    name = file_name("a")

    def connect():
        return remote_files.RemoteFiles(chosen.remote, chosen.remote_key, chosen.cache_size)

    def write(size):
        client = connect()
        for _ in range(3):
            client.put(name, Entry((bytes(size),)))
            assert len(client.get(name).blobs[0]) in sizes

    sizes = [1000 + 100_000 * number for number in range(8)]
    assert support.together(*(lambda size=size: write(size) for size in sizes)) == [None] * 8
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_remote_needs_a_key(folder, f_cu, monkeypatch):
    monkeypatch.delenv("NUMBA_LTO_REMOTE_KEY")
    with pytest.raises(numba_lto.SettingError, match="NUMBA_LTO_REMOTE_KEY"):
        build(calls_f(f_cu))


@pytest.mark.parametrize(
    "url",
    [
        "s3://user:hunter2@bucket/a",
        "s3://user:hun@ter2/hunter2@bucket/a",
        "s3://bucket b/a?token=hunter2",
        "simplecache::nothing://user:hunter2?@bucket",
    ],
)
def test_secrets_stay_secret(server, monkeypatch, caplog, url):
    monkeypatch.setenv("NUMBA_LTO_REMOTE", url)
    caplog.set_level(logging.DEBUG)
    with pytest.warns(RuntimeWarning, match="remote cache") as caught:
        fetch("a", b"built")
        end_program()
    ours = [record.getMessage() for record in caplog.records if record.name == "numba_lto"]
    said = " ".join([str(caught[0].message), repr(settings.current()), *ours])
    assert "ter2" not in said and "team's secret" not in said


def test_a_trial_notices_a_reader_with_the_wrong_key(server, monkeypatch):
    assert layers.remote().try_out() is None and server.files(server.bucket)
    monkeypatch.setenv("NUMBA_LTO_REMOTE_READ_ONLY", "1")
    assert layers.remote().try_out() is None
    monkeypatch.setenv("NUMBA_LTO_REMOTE_KEY", "mistyped")
    assert "has no entries for this key" in layers.remote().try_out()[0]


@pytest.mark.slow
def test_doctor_tries_the_remote(server):
    done = command("doctor", status=1, NUMBA_LTO_REMOTE="s3://user:hunter2@bucket")
    assert "remote cache s3://***@bucket" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr and "team's secret" not in done.stdout


@pytest.mark.slow
def test_programs_on_two_machines(server, f_cu, tmp_path):
    f_cu.with_name("main.py").write_text(
        with_preamble("""
        for fastmath in False, True:
            build(calls_f(os.path.join(os.path.dirname(__file__), "f.cu"), fastmath=fastmath))
        print(*numba_lto.stats().values(), "fsspec" in sys.modules)
        """)
    )
    command("run", f_cu.with_name("main.py"))
    elsewhere = Path(shutil.copytree(f_cu.parent, tmp_path / "elsewhere"))
    fresh = {"NUMBA_LTO_CACHE_DIR": str(tmp_path / "fresh")}
    server.requests.clear()
    done = command("run", "--profile", elsewhere / "main.py", **fresh)
    assert done.stdout == "0 0 0 0 True\n" and done.stderr.count("from the remote cache") == 2
    assert set(server.requests) == {"GET"}
    done = command("run", "--profile", elsewhere / "main.py", **fresh)
    assert done.stdout == "0 0 0 0 False\n" and done.stderr.count("from the local cache") == 2


@posix_only
@pytest.mark.slow
def test_a_forked_child_reads_and_uploads(server):
    python("""
        import multiprocessing
        from numba_lto.cache import layers
        from numba_lto.cache.entry import Entry
        from numba_lto.cache.keys import Key
        def fetch(name):
            layers.current().fetch(Key("link", name, {"name": name}), lambda: Entry((b"shared",)))
        fetch("before")
        child = multiprocessing.get_context("fork").Process(target=fetch, args=["child"])
        child.start()
        child.join()
        fetch("after")
        """, NUMBA_LTO_CACHE_DIR="elsewhere")  # fmt: skip
    assert [fetch(name, b"built") for name in ("before", "child", "after")] == [b"shared"] * 3
