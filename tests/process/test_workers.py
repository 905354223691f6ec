import os
import random
import signal
import struct
import subprocess
import sys
import threading

import psutil
import pytest
import support
from numba import cuda
from support import (
    ENDLESS_SOURCE,
    cubin,
    link,
    multiplies_by,
    posix_only,
    source,
    wait_until,
    with_preamble,
)

import numba_lto
from numba_lto.pipeline.link import runner
from numba_lto.process.workers import limits, pool
from numba_lto.toolkit import libraries

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
ENDLESS = with_preamble(f"""
    def endless():
        build(calls_f(cuda.CUSource({ENDLESS_SOURCE!r})))
""")


@linux_only
def test_workers_use_our_library_files_and_not_numba(f_cu):
    cubin(f_cu)
    mapped = {region.path for worker in support.workers() for region in worker.memory_maps()}
    assert {libraries.find(name).path for name in libraries.TITLES} <= mapped
    assert not [path for path in mapped if "/numba/" in path or "llvmlite" in path]


@linux_only
def test_the_tools_do_not_initialise_the_driver(f_cu, tmp_path):
    (tmp_path / "driver.c").write_text("int cuInit(unsigned f) { creat(MARK, 0600); return 100; }")
    driver, mark = tmp_path / "libcuda.so.1", tmp_path / "initialised"
    flags = ["-shared", "-fPIC", "-include", "fcntl.h", f'-DMARK="{mark}"']
    subprocess.run(["gcc", *flags, "driver.c", "-o", driver], check=True)
    only_for_workers = """
        os.environ["LD_LIBRARY_PATH"] = os.getcwd() + ":" + os.environ.get("LD_LIBRARY_PATH", "")
        for lto in True, False:
            build(calls_f(sys.argv[1], lto=lto))
    """
    support.python(with_preamble(only_for_workers), f_cu)
    assert not mark.exists()


@linux_only
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_link_goes_to_the_worker_that_has_the_linker():
    def has_linker(worker):
        return any("nvJitLink" in region.path for region in worker.memory_maps())

    def check():
        runner.warm_up()
        warm = pool._idle.popitem()
        numba_lto.Linker(cc=(9, 0)).add_cu(source(3), "f.cu")
        pool._idle.update([warm, pool._idle.popitem()])  # the one that ran NVRTC is the latest
        assert multiplies_by(link(cuda.CUSource(source(3), "f.cu")), 3)
        assert sorted(map(has_linker, support.workers())) == [False, True]

    support.fork(check)()


def test_a_script_needs_no_main_guard(tmp_path, f_cu):
    script = tmp_path / "script.py"
    script.write_text(with_preamble("print(build(calls_f(sys.argv[1])).cubin[:4])"))
    output = subprocess.check_output([sys.executable, script, f_cu], text=True)
    assert output.split() == [r"b'\x7fELF'"]


def test_workers_leave_when_idle(f_cu):
    code = with_preamble("""
        import time, psutil
        from numba_lto.process.workers import pool
        pool.IDLE_SECONDS = 0.5
        assert not psutil.Process().children()
        for factor in "12":
            build(calls_f(cuda.CUSource(open(sys.argv[1]).read().replace("111", factor))))
            assert psutil.Process().children()
            while psutil.Process().children():
                time.sleep(0.05)
        print("left")
    """)
    assert support.python(code, f_cu) == "left"


def test_a_timeout_is_an_error_and_the_worker_is_replaced(f_cu, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_TIMEOUT", "1")
    with pytest.raises(
        numba_lto.WorkerError, match=r"timed out after 1 s while compiling slow\.cu"
    ):
        numba_lto.Linker(cc=(9, 0)).add_cu(ENDLESS_SOURCE, "slow.cu")
    monkeypatch.delenv("NUMBA_LTO_TIMEOUT")
    assert not support.busy_workers()
    assert multiplies_by(cubin(f_cu), 111)


@linux_only
def test_a_crash_is_an_error_and_the_worker_is_replaced(f_cu):
    def crash():
        wait_until(support.busy_workers)[0].send_signal(signal.SIGSEGV)

    error, _ = support.together(lambda: link(cuda.CUSource(ENDLESS_SOURCE, "slow.cu")), crash)
    assert isinstance(error, numba_lto.WorkerError)
    assert "crashed (SIGSEGV) while compiling slow.cu" in str(error)
    assert multiplies_by(cubin(f_cu), 111)


@posix_only
def test_a_python_that_chatters_as_it_starts(f_cu, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nprintf hello; echo chatter >&2; exec {sys.executable} "$@"')
    wrapper.chmod(0o755)
    code = with_preamble("""
        sys.executable = sys.argv[2]
        print(build(calls_f(sys.argv[1])).log)
    """)
    log = support.python(code, f_cu, wrapper, NUMBA_LTO_TIMEOUT="30")
    assert "registers" in log and "chatter" not in log


@pytest.mark.parametrize("count", ["0", "2"])
def test_compiling_while_python_exits(f_cu, count):
    code = with_preamble("""
        import atexit
        from numba_lto.process.workers import pool
        atexit.register(lambda: print(build(calls_f(sys.argv[1])).cubin[1:4].decode()))
        build(calls_f(cuda.CUSource(open(sys.argv[1]).read().replace("111", "2"))))
        pool.kill_workers()
    """)
    assert support.python(code, f_cu, NUMBA_LTO_WORKERS=count) == "ELF"


def test_compiling_in_an_exit_handler_that_is_older_than_the_host(f_cu):
    handler = "import atexit; atexit.register(lambda: print(cubin(sys.argv[1])[1:4].decode()))\n"
    code = with_preamble("""
        from numba.cuda import extending
        def cubin(path):
            extending.overload(len)(lambda value: None)
            return build(calls_f(path)).cubin
        cubin(sys.argv[1])
    """)
    assert support.python(handler + code, f_cu) == "ELF"


def test_in_process_mode_keeps_stderr_and_the_logs(monkeypatch, capfd):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    with pytest.raises(numba_lto.LinkError, match="Multiple definition"):
        link(cuda.CUSource(source(1)), cuda.CUSource(source(2)))
    assert capfd.readouterr().err == ""


@linux_only
def test_workers_die_with_a_killed_parent():
    parent = support.start_python(ENDLESS + "endless()")
    wait_until(lambda: support.busy_workers(psutil.Process(parent.pid)))
    orphans = support.workers(psutil.Process(parent.pid))
    parent.kill()
    parent.communicate()
    wait_until(lambda: all(map(support.is_gone, orphans)))


@linux_only
def test_ctrl_c_interrupts_and_leaves_the_process_usable(f_cu):
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    endless()
except KeyboardInterrupt:
    print(len(build(calls_f(sys.argv[1])).cubin) > 0)
"""
    parent = support.start_python(ENDLESS + code, f_cu, NUMBA_LTO_WORKERS="1")
    wait_until(lambda: support.busy_workers(psutil.Process(parent.pid)))
    parent.send_signal(signal.SIGINT)
    assert support.finish(parent) == "True"


@posix_only
def test_after_fork_and_in_a_daemonic_process(f_cu):
    code = with_preamble("""
        import multiprocessing
        def task(factor):
            build(calls_f(cuda.CUSource(open(sys.argv[1]).read().replace("111", factor))))
            return numba_lto.stats()["nvrtc"]
        print(task("1"))
        with multiprocessing.get_context("fork").Pool(1) as daemons:
            print(daemons.apply(task, ["2"]))
        print(task("3"))
    """)
    assert support.python(code, f_cu).split() == ["1", "1", "2"]


def test_from_a_notebook(f_cu):
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel()
    printed = []
    try:
        code = with_preamble(f"print(build(calls_f({str(f_cu)!r}, cache=True)).cubin[:4])")
        reply = client.execute_interactive(code, output_hook=printed.append, timeout=120)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply
    assert "ELF" in "".join(message["content"].get("text", "") for message in printed)


@pytest.mark.parametrize(
    ("files", "membership", "expected"),
    [
        ({"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, "0::/a/b", [3]),
        ({"memory.max": str(2 << 30)}, "0::/", [3]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "1:cpu:/", []),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, "1:cpu:/x", [2]),
    ],
)
def test_container_limits(tmp_path, files, membership, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(limits.container_limits(tmp_path, tmp_path / "membership")) == expected


def test_the_default_pool_size(monkeypatch):
    monkeypatch.delenv("NUMBA_LTO_WORKERS")
    assert 1 <= pool.size() <= min(16, os.cpu_count())


@linux_only
def test_64_threads_with_good_and_bad_links_and_dying_workers(binaries, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    ptx = binaries["f.ptx"].read_text()
    bad = [
        ("no code for sm_90", binaries["sm_75.o"]),
        ("cut short", cuda.Fatbin(binaries["f.fatbin"].read_bytes()[:200])),
        ("not found", "gone.o"),
    ] * 10 + [("Undefined", binaries["host.o"]), ("refused", cuda.PTXSource(ptx[:-20]))]
    killed = []

    def one(number):
        chance = random.Random(number)
        factor = float(chance.randrange(3, 1 << 20) | 1)
        bits = struct.pack(">f", factor).hex().upper()
        good = cuda.PTXSource(ptx.replace("42DE0000", bits))
        text, item = chance.choice(bad) if number % 2 else (None, good)
        try:
            return multiplies_by(link(item), factor) and text is None
        except numba_lto.WorkerError as error:
            killed.append(number)
            return "SIGKILL" in str(error) and one(number)
        except numba_lto.Error as error:
            return text is not None and text in str(error)

    def round_of(numbers):
        stop = threading.Event()

        def kill():
            while not stop.wait(1):
                for worker in support.workers()[:1]:
                    worker.kill()

        killer = threading.Thread(target=kill)
        killer.start()
        outcomes = support.together(*[lambda n=n: all(map(one, numbers[n::64])) for n in range(64)])
        stop.set()
        killer.join()
        assert outcomes == [True] * 64
        me = psutil.Process()
        return me.memory_info().rss, me.num_fds(), len(me.children())

    memory, descriptors, children = round_of(range(250))
    after = round_of(range(250, 1000))
    assert killed
    assert after[0] < memory + (30 << 20)
    assert after[1] <= descriptors + 6 and after[2] <= max(children, 2) + 2  # two workers' worth


def test_many_threads_link_a_file_that_is_being_rewritten(binaries, tmp_path):
    ptx = binaries["f.ptx"].read_text()
    versions = [ptx, ptx.replace("42DE0000", "435E0000")]
    path, stop = tmp_path / "f.ptx", threading.Event()
    path.write_text(ptx)

    def rewrite():
        while not stop.wait(0.002):
            versions.reverse()
            path.write_text(versions[0])

    def keep_linking():
        seen = set()
        for _ in range(25):
            try:
                code = link(path)
                seen.add((multiplies_by(code, 111), multiplies_by(code, 222)))
            except numba_lto.InputError as error:
                assert "f.ptx" in str(error)
        return seen

    writer = threading.Thread(target=rewrite)
    writer.start()
    outcomes = support.together(*[keep_linking] * 16)
    stop.set()
    writer.join()
    assert set().union(*outcomes) == {(True, False), (False, True)}
    path.write_text(ptx)
    assert multiplies_by(link(path), 111)
