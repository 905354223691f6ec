"""Builders: what they are given, what can go wrong with them, and what they must not disturb."""

import json
import logging
import os
import re
import signal
import sys
import textwrap
import threading

import psutil
import pytest
from numba import cuda, float32
from support import (
    F_SOURCE,
    build,
    command,
    finish,
    multiplies_by,
    python,
    start_python,
    wait_until,
    with_preamble,
)

from numba_lto import activity
from numba_lto.cache import layers
from numba_lto.cache.entry import Entry
from numba_lto.cli import profile
from numba_lto.host import building, decorated
from numba_lto.host.ahead import builder, forking, group, record
from numba_lto.workers import cores, limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builders need Linux")
FACTOR = 111


@pytest.fixture
def restart(monkeypatch):
    """Makes this process a new run of the program, and returns its kernels."""
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "3")
    monkeypatch.setattr(activity, "listeners", [lambda report: None])

    def kernels(factor, count=3, **options):
        group.end_all()
        building.GUESSES.save()
        building.GUESSES._reset()
        decorated._counts.clear(), activity.guesses.clear()
        monkeypatch.setitem(globals(), "FACTOR", factor)
        shared = cuda.jit(device=True, inline="always")(lambda x: x * float32(FACTOR))

        def make(index):
            def kernel(a):
                a[index] = shared(a[9])

            return cuda.jit(**options)(kernel)

        return [make(index) for index in range(count)]

    yield kernels
    group.end_all()


def cubins(kernels):
    return [build(kernel).cubin for kernel in kernels]


def wait_for_builders():
    for each in list(group._groups):
        assert each.ended.wait(120)


def builders():
    own = psutil.Process().cmdline()
    return [child for child in psutil.Process().children() if child.cmdline() in (own, [])]


def test_after_an_edit_the_other_kernels_are_ready(restart, runs, monkeypatch):
    cubins(restart(111))
    first, *others = restart(222)
    runs()
    built = cubins([first])
    wait_for_builders()
    built += cubins(others)
    assert runs() == {"frontend": 1, "nvvm": 3, "link": 3}
    assert [guess.is_used for guess in activity.guesses] == [True, True] and not builders()
    shown = profile.table([])
    assert "Built ahead: 2 guesses, 2 used" in shown
    assert len(re.findall(r"builder \d+: miss \(.*\); used", shown)) == 2
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    assert cubins(restart(222)) == built


@pytest.mark.parametrize("setting", ["AHEAD=0", "CACHE=content", "WORKERS=0"])
def test_it_can_be_switched_off(restart, runs, monkeypatch, setting):
    cubins(restart(111))
    monkeypatch.setenv(*f"NUMBA_LTO_{setting}".split("="))
    runs()
    cubins(restart(222))
    assert runs()["frontend"] == 3 and not activity.guesses


def test_a_new_kernel_or_signature_starts_no_builder(restart):
    cubins(restart(111))
    first, *others, added = restart(222, 4)
    build(added), build(first, "void(float64[::1])")
    wait_for_builders()
    assert not activity.guesses
    build(first)
    wait_for_builders()
    assert len(activity.guesses) == len(others)


def test_a_global_that_changes_after_the_guess_is_a_miss(restart, monkeypatch):
    cubins(restart(111))
    first, second, _ = restart(222)
    build(first)
    wait_for_builders()
    monkeypatch.setitem(globals(), "FACTOR", 7)
    assert multiplies_by(build(second).cubin, 7)
    assert not any(guess.is_used for guess in activity.guesses)


def test_a_guess_is_not_called_used_if_the_program_had_to_link(restart, monkeypatch, f_cu):
    cubins(restart(111, link=[f_cu]))
    f_cu.write_text(F_SOURCE.replace("111", "222"))
    program, stock = os.getpid(), building._steps
    monkeypatch.setattr(building, "_steps", lambda *a: os.getpid() == program and stock(*a))
    first, *others = restart(111, link=[f_cu])
    build(first)
    wait_for_builders()
    cubins(others)
    assert [guess.is_used for guess in activity.guesses] == [False, False]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_builder_that_dies_or_stalls_midway(restart, monkeypatch, number, caplog):
    caplog.set_level(logging.DEBUG, "numba_lto")
    cubins(restart(111))
    program, stock = os.getpid(), building.prefetch.start

    def holding_the_entrys_lock(*arguments, **named):
        if os.getpid() != program:
            open(f"signalled{os.getpid()}", "w").close()
            os.kill(os.getpid(), number)
        stock(*arguments, **named)

    monkeypatch.setattr(building.prefetch, "start", holding_the_entrys_lock)
    first, *others = restart(222)
    build(first)
    wait_until(lambda: any(name.startswith("signalled") for name in os.listdir()))
    assert all(multiplies_by(cubin, 222) for cubin in cubins(others))
    wait_for_builders()
    assert "is lost" in caplog.text and not builders()


@pytest.mark.parametrize(
    ("place", "stuck_copies", "built_ahead"),
    [((builder, "serve"), 1, 5), ((building.prefetch, "start"), 1, 2), ((builder, "serve"), 9, 0)],
    ids=["at the start", "in a job", "in every copy"],
)
def test_builders_that_inherit_a_held_lock_are_replaced_once(
    restart, monkeypatch, caplog, place, stuck_copies, built_ahead
):
    caplog.set_level(logging.DEBUG, "numba_lto")
    cubins(restart(111, count=6))
    program, copies, start, stock = os.getpid(), [], forking.start, getattr(*place)

    def needing_the_lock(*arguments, **named):
        if os.getpid() != program and len(copies) <= stuck_copies:
            threading.Event().wait()
        stock(*arguments, **named)

    monkeypatch.setattr(*place, needing_the_lock)
    monkeypatch.setattr(forking, "start", lambda *a: copies.append(a) or start(*a))
    first, *others = restart(222, count=6)
    build(first)
    wait_for_builders()
    assert all(multiplies_by(cubin, 222) for cubin in cubins(others))
    assert sum(guess.is_used for guess in activity.guesses) == built_ahead
    assert len(copies) == 2 and "stalled" in caplog.text and not builders()


def test_a_guess_that_fails_is_silent(restart, capfd):
    cubins(restart(111))
    first, second, _ = restart(222)
    second.py_func.__closure__[0].cell_contents = "no index"
    build(first)
    wait_for_builders()
    assert capfd.readouterr() == ("", "")
    with pytest.raises(Exception, match="setitem"):
        build(second)


def test_a_kernel_that_is_not_proven_is_left_to_the_program(restart):
    def effect(x):
        pass

    @cuda.extending.overload(effect)
    def _(x):
        open(f"effect{os.getpid()}", "w").close()
        return lambda x: x

    def unproven(a):
        a[0] = effect(a[1])

    for factor in 111, 222:
        (first,) = restart(factor, 1)
        second = cuda.jit(unproven)
        build(first)
        wait_for_builders()
        build(second, "void(f4[::1])")
    assert [guess.report for guess in activity.guesses] == [None]
    assert [name for name in os.listdir() if "effect" in name] == [f"effect{os.getpid()}"]


@pytest.mark.parametrize("contents", [b"", b"{", b'{"uses": [[1]]}', b'{"uses": 3}', b"[" * 10**5])
def test_a_damaged_record_is_ignored(restart, contents):
    cubins(restart(111))
    kernels, store = restart(222), layers.user_store()
    store.put(record.Record(store).name, Entry((contents,)))
    assert all(multiplies_by(cubin, 222) for cubin in cubins(kernels)) and not activity.guesses


def test_the_record_is_bounded():
    kept = record.Record(store := layers.user_store())
    store.put("0" * 64, Entry(()))
    for number in range(2 * record.MOST_USES):
        kept.note(record.Use("kernel", number, "[]"), was_compiled=False)
    kept.save()
    assert len(record.Record(store).uses) == record.MOST_USES


def test_urgent_work_gets_the_next_core_and_guesses_leave_one_free():
    shared = cores._Cores()
    guess, later, urgent = (cores.Turn(cores.Priority(rank), 2) for rank in (1, 2, cores.URGENT))
    shared._waiting += [guess, later]
    shared._hand_out()
    assert shared._running == {guess}
    shared._waiting.append(urgent)
    shared.hurry(cores.Priority(5))
    assert shared._running == {guess, urgent}


def test_builders_fit_into_the_containers_memory(tmp_path):
    (tmp_path / "membership").write_text("0::/\n")
    (tmp_path / "memory.max").write_text(str(2 << 30))
    (tmp_path / "memory.stat").write_text(f"anon {512 << 20}\n")
    allowed = [
        limits.builders_allowed_by_memory(n, tmp_path, tmp_path / "membership") for n in (2, 3)
    ]
    assert allowed == [2, 0]


KERNELS = """
import hashlib, os, sys, numba_lto
from numba import cuda, float32
FACTOR = int(os.environ["FACTOR"])
def make(index):
    def kernel(a):
        a[index] = a[9] * float32(FACTOR)
    return cuda.jit(kernel)
def build_all():
    kernels = [make(index) for index in range(4)]
    cubins = [numba_lto.build(k, "void(f4[::1])", "sm_90").cubin for k in kernels[:1]]
    from numba_lto.host.ahead import group
    [each.ended.wait(60) for each in list(group._groups)]
    cubins += [numba_lto.build(k, "void(f4[::1])", "sm_90").cubin for k in kernels[1:]]
    return hashlib.sha256(b"".join(cubins)).hexdigest(), numba_lto.stats()["frontend"]
"""
PROGRAMS = {
    "busy threads": """
        import numpy as np, threading, time
        def spin():
            while True:
                np.ones((200, 200)) @ np.ones((200, 200)), time.sleep(0.002)
        threading.Thread(target=spin, daemon=True).start()
        result = kernels.build_all()
    """,
    "multiprocessing": """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            result = pool.apply(kernels.build_all)
    """,
    "Dask": """
        from distributed import Client
        with Client(processes=False, n_workers=1, dashboard_address=None) as client:
            result = client.submit(kernels.build_all).result()
    """,
    "handlers and output": """
        import atexit, os, signal, subprocess, sys
        atexit.register(lambda: open("exits", "a").write("x"))
        signal.signal(signal.SIGCHLD, lambda *_: None)
        buffered = open("buffered", "w")
        buffered.write("once")
        result = kernels.build_all()
        child = subprocess.Popen(["true"])
        assert os.wait()[0] == child.pid
        child.returncode = 0
        buffered.close()
        assert open("buffered").read() == "once" and not os.path.exists("exits")
    """,
}


def with_marker(mark):
    def has_it(process):
        try:
            return process.environ().get("MARK") == mark and process.status() != "zombie"
        except psutil.Error:
            return False

    return [*filter(has_it, psutil.process_iter())]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_in_a_program(name, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    code = f"import json, kernels\n{textwrap.dedent(PROGRAMS[name])}\nprint(json.dumps(result))"
    plain = "import json, kernels; print(json.dumps(kernels.build_all()))"
    mark = {"MARK": str(tmp_path), "NUMBA_LTO_WORKERS": "3"}
    expected = start_python(plain, FACTOR="222", NUMBA_LTO_CACHE="off")
    python(plain, FACTOR="111", **mark)
    process = start_python(code, FACTOR="222", PYTHONWARNINGS="always::DeprecationWarning", **mark)
    output, errors = process.communicate(timeout=200)
    assert process.returncode == 0 and "fork" not in errors, errors
    assert json.loads(output) == [json.loads(finish(expected))[0], 1]
    wait_until(lambda: not with_marker(str(tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_builders_end_with_the_program_and_the_profile_shows_them(ending, tmp_path):
    (tmp_path / "app.py").write_text(f"""{KERNELS}
kernels = [make(index) for index in range(30)]
for kernel in kernels[: int(sys.argv[1])]:
    numba_lto.build(kernel, "void(f4[::1])", "sm_90")
if sys.argv[1] == "2":
    {ending}
""")
    mark = {"MARK": str(tmp_path), "NUMBA_LTO_WORKERS": "3"}
    command("run", "app.py", 30, FACTOR="111", **mark)
    reports = "--profile", "--trace", "t.json"
    status = 0 if ending == "pass" else -9
    done = command("run", *reports, "app.py", 2, FACTOR="222", status=status, **mark)
    wait_until(lambda: not with_marker(str(tmp_path)))
    if not status:
        assert "Built ahead: " in done.stderr and "; not used" in done.stderr
        assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.slow
def test_a_cell_that_runs_again_in_a_jupyter_kernel(monkeypatch):
    from jupyter_client.manager import start_new_kernel

    monkeypatch.setenv("NUMBA_LTO_WORKERS", "3")
    manager, client = start_new_kernel()
    said = []
    try:
        for factor in 111, 222:
            cell = KERNELS.replace('int(os.environ["FACTOR"])', str(factor)) + "print(*build_all())"
            note = lambda message: said.append(message["content"].get("text", ""))  # noqa: E731
            reply = client.execute_interactive(cell, timeout=200, output_hook=note)
            assert reply["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(said).split()[1::2] == ["4", "5"]


@pytest.mark.slow
def test_loading_the_front_end_for_builders_keeps_every_extension():
    code = """
        import numba.extending
        class Mine(numba.types.Type): pass
        numba.extending.overload_method(Mine, "only_for_cuda", target="cuda")(lambda mine: None)
        kernel = calls_f(cuda.CUSource(sys.argv[1]))
        from numba_lto.host import hosts
        hosts.of(kernel).load_front_end()
        print(build(kernel).cubin.hex())
    """
    assert multiplies_by(bytes.fromhex(python(with_preamble(code), F_SOURCE)), 111)
