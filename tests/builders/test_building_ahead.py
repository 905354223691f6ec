"""Builders: what they are given, what can go wrong with them, and what they must not disturb."""

import functools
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
    ENDLESS_SOURCE,
    F_SOURCE,
    build,
    command,
    multiplies_by,
    python,
    start_python,
    wait_until,
    with_preamble,
)

from numba_lto.builders import connection, crew, record
from numba_lto.builders.guessing import GUESSES
from numba_lto.builders.server import SERVER
from numba_lto.cache import layers
from numba_lto.cache.entry import Entry
from numba_lto.cli import profile
from numba_lto.kernels import decorated, prefetch
from numba_lto.process import activity
from numba_lto.process.workers import cores, limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builders need Linux")
FACTOR = 111


@pytest.fixture
def restart(monkeypatch):
    """Makes this process a new run of the program, and returns its kernels."""
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "3")
    monkeypatch.setattr(activity, "listeners", [lambda report: None])

    def kernels(factor, count=3, **options):
        wait_for_builders()
        GUESSES.save()
        GUESSES._reset()
        decorated._counts.clear(), decorated._numbers.clear(), activity.guesses.clear()
        monkeypatch.setitem(globals(), "FACTOR", factor)
        shared = cuda.jit(device=True, inline="always")(lambda x: x * float32(FACTOR))

        def make(index):
            def kernel(a):
                a[index] = shared(a[9])

            return cuda.jit(**options)(kernel)

        return [make(index) for index in range(count)]

    yield kernels
    wait_for_builders()
    if SERVER.has_ended:
        SERVER._forget()


def cubins(kernels):
    return [build(kernel).cubin for kernel in kernels]


def wait_for_builders():
    wait_until(lambda: not crew._builders)


def builders():
    return psutil.Process(SERVER.pid).children(recursive=True)[1:]  # the first is its twin


def test_after_an_edit_the_other_kernels_are_ready(restart, runs, monkeypatch):
    cubins(restart(111))
    first, *others = restart(222)
    runs()
    built = cubins([first])
    wait_for_builders()
    built += cubins(others)
    assert runs() == {"frontend": 1, "nvvm": 3, "link": 3}
    assert [guess.is_used for guess in activity.guesses] == [True, True]
    wait_until(lambda: not builders())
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


def test_a_guess_is_not_called_used_if_the_program_had_to_link(restart, f_cu):
    cubins(restart(111, link=[f_cu]))
    first, *others = restart(222, link=[f_cu])
    build(first)
    wait_for_builders()
    f_cu.write_text(F_SOURCE.replace("111", "7"))
    assert all(multiplies_by(cubin, 222) for cubin in cubins(others))
    assert [guess.is_used for guess in activity.guesses] == [False, False]


def test_a_server_that_is_ahead_builds_the_first_kernel_as_a_miss(restart, runs, caplog):
    cubins(restart(111)), cubins(restart(222))
    wait_until(lambda: SERVER.is_ready)
    (kernel,) = restart(333, 1)
    caplog.set_level(logging.DEBUG, "numba_lto"), runs()
    assert multiplies_by(build(kernel).cubin, 333)
    assert runs() == {"frontend": 1, "nvvm": 1, "link": 1} and not activity.guesses
    assert re.search(r"builder \d+ takes(?s:.*)miss \(frontend: FACTOR in .* changed", caplog.text)


def test_a_launch_goes_on_while_the_packing_of_a_guess_is_stuck(restart):
    cubins(restart(111)), cubins(restart(222))
    wait_until(lambda: SERVER.is_ready)
    (kernel,) = restart(333, 1)
    # A proof can ask a lazy module for a name, and so wait for the import that is launching.
    with crew._packing:
        assert multiplies_by(build(kernel).cubin, 333)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_builder_that_dies_or_stops_midway(restart, monkeypatch, number, f_cu):
    cubins(restart(111, 1) + restart(111, 2, link=[f_cu]))
    first, second = restart(222, 2, link=[f_cu])
    first.targetoptions["link"] = []
    f_cu.write_text(ENDLESS_SOURCE)
    with monkeypatch.context() as patch:
        patch.setattr(prefetch, "start_for_later", lambda *_: None)
        build(first)
        builder = psutil.Process(wait_until(lambda: activity.guesses[0].builder))
        wait_until(lambda: sum(builder.cpu_times()[:2]) > 1)
    builder.send_signal(number)
    f_cu.write_text(F_SOURCE)
    assert multiplies_by(build(second).cubin, 222)
    assert "its builder is lost" in profile.table([])
    wait_until(lambda: not builder.is_running())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_server_that_dies_or_stops_is_not_started_again(restart, runs, number, caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    cubins(restart(111)), cubins(restart(222))
    wait_until(lambda: SERVER.is_ready)
    server = psutil.Process(SERVER.pid)
    server.send_signal(number)
    for factor in 333, 444:
        kernels = restart(factor)
        runs()
        assert all(multiplies_by(cubin, factor) for cubin in cubins(kernels))
        assert runs()["frontend"] == 3
    assert caplog.text.count("the build server is lost") == 1 and not server.is_running()


def test_a_guess_that_fails_is_silent(restart, capfd):
    cubins(restart(111))
    first, second, _ = restart(222)
    second.py_func.__closure__[0].cell_contents = "no index"
    build(first)
    wait_for_builders()
    assert capfd.readouterr() == ("", "")
    with pytest.raises(Exception, match="setitem"):
        build(second)


def test_settings_that_the_program_makes_reach_its_builders(restart, monkeypatch):
    cubins(restart(111)), cubins(restart(222))
    monkeypatch.setattr(cuda.config, "EXTEND_VARIABLE_LIFETIMES", 1)
    monkeypatch.setenv("NUMBA_LTO_CHECK_PROTOTYPES", "0")
    first, *others = restart(333)
    build(first)
    wait_for_builders()
    cubins(others)
    assert [guess.is_used for guess in activity.guesses] == [True, True]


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
    assert re.search("not built ahead: open in .* is not known to be pure", profile.table([]))
    assert [name for name in os.listdir() if "effect" in name] == [f"effect{os.getpid()}"]


def test_an_extension_that_cannot_travel_holds_up_no_other_kernel(restart, monkeypatch):
    def look_up(index):
        pass

    text = "x" * (1 << 20)

    @cuda.extending.overload(look_up)
    def _(index):
        length = len(text)
        return lambda index: length

    def large(a):
        a[0] = look_up(1) * FACTOR

    monkeypatch.setattr(crew, "room", lambda: 1)
    monkeypatch.setattr(connection, "_LARGEST_ORDER", 1 << 20)
    for factor in 111, 222:
        first, last = restart(factor, 2)
        kernels = first, cuda.jit(large), last
        build(first)
        wait_for_builders()
        cubins(kernels)
    assert "more than 1 MiB" in activity.guesses[0].obstacle and activity.guesses[1].is_used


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
    def work(priority):
        cores.priority.set(priority)
        with cores.one_of(2):
            running.append(priority)
            ended.wait(60)

    running, ended = [], threading.Event()
    guess, later, last = map(cores.Priority, (1, 2, 3))
    wait_until(lambda: not cores._turns)
    for count, priority in enumerate([guess, later, last], 1):
        threading.Thread(target=work, args=[priority]).start()
        wait_until(lambda count=count: running and len(cores._turns) == count)
    last.hurry()
    wait_until(lambda: len(running) > 1)
    first_two = list(running)
    ended.set()
    wait_until(lambda: not cores._turns)
    assert first_two == [guess, last] and running[2:] == [later]


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({"memory.max": 2 << 30, "memory.stat": f"anon {256 << 20}"}, [2, 0]),
        ({"pids.max": 60, "pids.current": 40}, [1, 1]),
    ],
)
def test_builders_fit_into_the_containers_limits(tmp_path, files, allowed):
    for name, text in {"membership": "0::/", **files}.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert [
        limits.builders_allowed(n, tmp_path, tmp_path / "membership") for n in (2, 3)
    ] == allowed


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
    for jobs in sys.modules["numba_lto.builders.guessing"].GUESSES._errands.values():
        [job.settled.wait(60) for job in jobs.values() if job]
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
    "hooks, finalizers, file locks and memory": """
        import contextvars, fcntl, os, sys, tempfile, threading
        import numpy as np, psutil
        program, scratch = os.getpid(), contextvars.ContextVar("scratch")
        def note(*_):
            if os.getpid() != program:
                os.close(os.open("hook ran", os.O_CREAT))
        os.register_at_fork(after_in_child=note)
        sys.addaudithook(lambda event, _: event == "compile" and note())
        begun = threading.Event()
        def request():
            scratch.set(tempfile.TemporaryDirectory(dir=".", prefix="scratch"))
            begun.set(), threading.Event().wait()
        threading.Thread(target=request, daemon=True).start(), begun.wait()
        large = np.ones(600 << 17)
        with open("data", "w+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            mapped = np.memmap(file, "float32", "w+", shape=1000)
            result = kernels.build_all()
            del mapped
        fcntl.flock(open("data"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert [name[:7] for name in os.listdir() if name[0] in "hs"] == ["scratch"]
        for child in psutil.Process().children():
            memory = child.memory_info()
            assert memory.rss - memory.shared < large.nbytes
    """,
    "amid the import of a module that is named like one of Python's": """
        from wave import result
    """,
}


def with_marker(mark):
    def has_it(process):
        try:
            return process.environ().get("MARK") == mark and process.status() != "zombie"
        except psutil.Error:
            return False

    return [*filter(has_it, psutil.process_iter())]


@functools.cache
def built_without_a_cache(program):
    return json.loads(python(program, FACTOR="222", NUMBA_LTO_CACHE="off"))[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_in_a_program(name, tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "wave.py").write_text(f"{KERNELS}result = build_all()")
    home = "wave" if "wave" in PROGRAMS[name] else "kernels"
    code = f"import json, kernels\n{textwrap.dedent(PROGRAMS[name])}\nprint(json.dumps(result))"
    plain = f"import json, {home}; print(json.dumps({home}.build_all()))"
    mark = {"MARK": str(tmp_path), "NUMBA_LTO_WORKERS": "3"}
    python(plain, FACTOR="111", **mark)
    process = start_python(code, FACTOR="222", PYTHONWARNINGS="always::DeprecationWarning", **mark)
    output, errors = process.communicate(timeout=200)
    assert process.returncode == 0 and "fork" not in errors, errors
    assert json.loads(output) == [built_without_a_cache(plain), 1]
    wait_until(lambda: not with_marker(str(tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_builders_end_with_the_program_and_the_profile_shows_them(ending, tmp_path):
    (tmp_path / "app.py").write_text(f"""{KERNELS}
import atexit, time
atexit.register(time.sleep, 0.3)  # the server's end is noticed before the profile is shown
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
        assert "is lost" not in done.stderr
        assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


@pytest.mark.slow
def test_the_server_starts_with_the_hosts_import_only_after_an_edit(tmp_path):
    app = """
import psutil, sys
from numba import cuda
print(len(psutil.Process().children()))
import library, numba_lto
source = numba_lto.Source("f.cu")
f = cuda.declare_device("f", "float32(float32)", link=source)
@cuda.jit
def kernel(a):
    a[0] = library.shared(f(a[1]))
for signature in sys.argv[1:]:
    numba_lto.build(kernel, signature, "sm_90")
print(len(psutil.Process().children()))
"""
    files = {
        "app.py": app,
        "library.py": "from numba import cuda\nshared = cuda.jit(lambda x: x * 2, device=True)\n",
        "f.cu": f'#include "f.cuh"\n{F_SOURCE}',
        "f.cuh": "",
    }

    def children(count=2, **edits):
        for name, text in files.items():
            files[name] = text + edits.get(name.replace(".", "_"), "")
            (tmp_path / name).write_text(files[name])
        return command("run", "app.py", *["void(f4[::1])", "void(f4[:])"][:count]).stdout.split()

    assert children(1)[0] == "0"
    assert children(library_py="# edited after a run with one kernel\n")[0] == "0"
    assert children(library_py="# edited\n")[0] == "1"
    assert children(f_cuh="// edited\n")[0] == "1"
    assert children() == ["0", "0"]


@pytest.mark.slow
def test_the_server_imports_none_of_the_programs_modules(tmp_path):
    (tmp_path / "app.py").write_text(f"import yaml\n{KERNELS}print(build_all()[1])")
    (tmp_path / "yaml.py").write_text("import os; open(f'{__file__}.{os.getpid()}', 'w').close()")
    runs = [command("run", "app.py", FACTOR=f, NUMBA_LTO_LOG="debug") for f in ("111", "222")]
    assert [run.stdout for run in runs] == ["4\n", "1\n"]
    assert len([*tmp_path.glob("yaml.py.*")]) == 2
    # The log has even what is said before the first kernel is ready.
    assert ["the build server is process" in run.stderr for run in runs] == [False, True]


@pytest.mark.slow
def test_under_gevent_with_an_early_extension_and_an_entry_point(tmp_path):
    pytest.importorskip("gevent")
    plugin = tmp_path / "site" / "plugin-1.dist-info"
    plugin.mkdir(parents=True)
    (plugin / "entry_points.txt").write_text("[numba_extensions]\ninit = plugin:init\n")
    (plugin.parent / "plugin.py").write_text(
        "import os\ndef init(): open(f'plugin.{os.getpid()}', 'w').close()"
    )
    extended = KERNELS.replace("a[9] * float32(FACTOR)", "a.scaled()")
    (tmp_path / "app.py").write_text(f"""
from gevent import monkey; monkey.patch_all()
from numba_lto.process import forks
forks.lock.__defaults__ = 1000, None  # a fork that waits in vain then fails the test
{extended}
import numba
def on_the_cpu(): return numba.njit(fastmath=False)(lambda: 2)()
on_the_cpu()
@cuda.extending.overload_method(cuda.types.Array, "scaled")
def _(a):
    factor = on_the_cpu() * FACTOR
    return lambda a: a[9] * factor
print(build_all()[1])
""")
    variables = {"PYTHONPATH": os.pathsep.join([str(plugin.parent), *sys.path[1:]])}
    said = [python("import app", FACTOR=factor, **variables) for factor in ("111", "222")]
    assert said == ["4", "1"] and len([*tmp_path.glob("plugin.*")]) == 2


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_a_builder_that_ends_with_the_program_leaves_no_files(ending, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = f"""{KERNELS}
import glob, time
from numba_lto.kernels import prefetch
prefetch.start_for_later = lambda *_: None
compiler = "nvcc" if FACTOR == 222 else "nvrtc"
source = numba_lto.Source.from_string("", compiler=compiler)
kernels = [make(0), cuda.jit(link=[source])(lambda a: None)]
for kernel in kernels[: 1 if FACTOR == 222 else 2]:
    numba_lto.build(kernel, "void(f4[::1])", "sm_90")
while FACTOR == 222 and not glob.glob("scratch/**/source.cu", recursive=True):
    time.sleep(0.05)
{ending}
"""
    mark = {"MARK": str(tmp_path), "TMPDIR": str(scratch)}
    python(code, FACTOR="111", **mark), python(code, FACTOR="222", **mark)
    wait_until(lambda: not with_marker(str(tmp_path)))
    assert not os.listdir(scratch)


@pytest.mark.slow
def test_a_build_succeeds_where_new_processes_get_no_thread():
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 50, resource.RLIM_INFINITY))
        print(build(calls_f(cuda.CUSource(sys.argv[1]))).cubin.hex())
    """
    assert multiplies_by(bytes.fromhex(python(with_preamble(code), F_SOURCE)), 111)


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
