"""Lazy compiles from many threads."""

import threading

import numpy as np
import pytest
from numba import cuda, float32, float64
from numba.core.compiler_lock import global_compiler_lock as cpu_lock
from numba.cuda.core.compiler_lock import global_compiler_lock
from support import F_SOURCE, calls_f, multiplies_by, source, together, wait_until

import numba_lto
from numba_lto.cache import layers
from numba_lto.host.numba_cuda import adapter, locks, lowering
from numba_lto.kernels import prefetch
from numba_lto.process.workers import pool

pytestmark = pytest.mark.usefixtures("device")
ARGUMENTS = (float32[::1],)


@pytest.fixture
def before_the_tools(monkeypatch):
    """Runs a function on the compiling thread, between the front end and the real tools."""

    def install(function):
        real = adapter.build
        monkeypatch.setattr(adapter, "build", lambda *a, **k: (function(), real(*a, **k))[1])

    return install


def test_one_signature_compiles_once(device, f_cu, runs, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    kernel = calls_f(f_cu)
    results = together(*[lambda: kernel.compile(ARGUMENTS)] * 16)
    assert set(results) == {kernel.overloads[ARGUMENTS]}
    assert runs() == {"frontend": 1, "nvvm": 1, "nvrtc": 1, "link": 1}
    assert len(device.modules) == 1


def test_threads_share_one_specialization(device, f_cu):
    kernel, array = calls_f(f_cu), np.zeros(2, np.float32)
    (specialized,) = set(together(*[lambda: kernel.specialize(array)] * 4))
    assert specialized is kernel.specialize(array) and specialized.signatures == [ARGUMENTS]
    assert len(device.modules) == 1
    with pytest.raises(RuntimeError, match="already specialized"):
        specialized.specialize(array)


def test_kernels_and_signatures_overlap_outside_the_global_lock(f_cu, runs, before_the_tools):
    barrier = threading.Barrier(3, timeout=60)

    def meet():
        assert not any(lock._is_owned() for lock in locks._COMPILER_LOCKS)
        barrier.wait()

    before_the_tools(meet)
    one, other = calls_f(f_cu), calls_f(f_cu, max_registers=32)
    jobs = [(one, ARGUMENTS), (one, (float64[::1],)), (other, ARGUMENTS)]
    results = together(*[lambda k=k, a=a: k.compile(a) for k, a in jobs])
    assert results == [k.overloads[a] for k, a in jobs]
    assert runs() == {"frontend": 3, "nvvm": 3, "nvrtc": 1, "link": 3}


def test_a_kernels_sources_compile_side_by_side(monkeypatch):
    barrier, real = threading.Barrier(2, timeout=60), pool.run

    def run(work, description):
        if description.endswith(".cu") and description.startswith("compiling"):
            barrier.wait()
        return real(work, description)

    monkeypatch.setattr(pool, "run", run)
    monkeypatch.setattr(prefetch, "start", lambda *arguments, **options: None)
    kernel = calls_f(cuda.CUSource(F_SOURCE, "f.cu"), cuda.CUSource(source(name="g"), "g.cu"))
    assert multiplies_by(kernel.compile(ARGUMENTS).library.get_cubin().code, 111)


def test_a_failure_reaches_every_waiter_and_the_next_call_tries_again(f_cu):
    f_cu.write_text("oops")
    kernel = calls_f(f_cu)
    for error in together(*[lambda: kernel.compile(ARGUMENTS)] * 8):
        assert isinstance(error, numba_lto.CompileError)
    f_cu.write_text(F_SOURCE)
    assert kernel.compile(ARGUMENTS) is kernel.overloads[ARGUMENTS]


def about_to_take_the_lock(monkeypatch):
    """Return an event that is set once a thread has claimed the front end's entry."""
    reached, real = threading.Event(), layers.Cache._why_missing
    monkeypatch.setattr(layers.Cache, "_why_missing", lambda *a: (reached.set(), real(*a))[1])
    return reached


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("lock", [global_compiler_lock, cpu_lock])
def test_a_holder_of_the_global_lock_does_not_wait(f_cu, lock, cache, monkeypatch):
    kernel, results = calls_f(f_cu, cache=cache), []
    reached = about_to_take_the_lock(monkeypatch)
    other = threading.Thread(target=lambda: results.append(kernel.compile(ARGUMENTS)), daemon=True)
    with lock:
        other.start()
        assert reached.wait(60)
        mine = kernel.compile(ARGUMENTS)
    other.join(60)
    assert results == [mine]


def test_callbacks_run_once_and_may_compile_kernels(f_cu):
    barrier, calls = threading.Barrier(2, timeout=60), []

    def compiling(index):
        def setup(code):
            calls.append(index)
            if len(calls) <= 2:
                barrier.wait()
            kernels[index].compile(ARGUMENTS)
            kernels[1 - index].compile(ARGUMENTS)

        return calls_f(cuda.CUSource(F_SOURCE, setup_callback=setup))

    kernels = [compiling(0), compiling(1)]
    results = together(*[lambda k=k: k.compile(ARGUMENTS) for k in kernels])
    assert results == [kernel.overloads[ARGUMENTS] for kernel in kernels]


def test_callbacks_after_a_hit(device, runs):
    calls = []
    linked = cuda.CUSource(F_SOURCE, setup_callback=calls.append, teardown_callback=id)
    f = cuda.declare_device("f", "float32(float32)", link=linked)

    def kernel(a):
        a[0] = f(a[1])

    for _ in range(2):
        runs()
        cuda.jit(cache=True)(kernel).compile(ARGUMENTS).bind()
    assert runs() == {}
    assert calls == [module.object_code for module in device.modules]
    assert device.modules[1].teardown_functions == [id]


def test_sources_of_later_kernels_are_started_early_and_fail_silently(f_cu, runs, monkeypatch):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "4")
    first, broken = calls_f(f_cu), calls_f(cuda.CUSource("oops"))
    later = calls_f(cuda.CUSource(source(222)))
    first.compile(ARGUMENTS)
    wait_until(lambda: not prefetch._running)
    assert runs()["nvrtc"] == 3
    later.compile(ARGUMENTS)
    assert "nvrtc" not in runs()
    with pytest.raises(numba_lto.CompileError):
        broken.compile(ARGUMENTS)


def test_precompile_reports_all_failures_together(f_cu, capsys):
    good, typo, unlinked = calls_f(f_cu), calls_f(cuda.CUSource("oops", "typo.cu")), calls_f()
    jobs = [
        (good, "void(f4[::1])"),
        (typo, ARGUMENTS),
        (good, (np.zeros(2),)),
        (unlinked, ARGUMENTS),
    ]
    with pytest.raises(numba_lto.PrecompileError, match="2 of 4 kernels failed") as caught:
        numba_lto.precompile(jobs, progress=True)
    assert [type(error).__name__ for error in caught.value.errors] == ["CompileError", "LinkError"]
    assert "typo.cu" in str(caught.value) and "Undefined symbol 'f'" in str(caught.value)
    assert set(good.signatures) == {ARGUMENTS, (float64[::1],)}
    assert capsys.readouterr().err.endswith("4/4, 2 failed\n")


def test_precompile_can_return_at_once_and_be_joined(f_cu, runs, before_the_tools):
    release = threading.Event()
    before_the_tools(lambda: release.wait(60))
    kernel = calls_f(f_cu)
    handle = numba_lto.precompile([(kernel, ARGUMENTS)], wait=False)
    with pytest.raises(TimeoutError):
        handle.wait(0.01)
    release.set()
    kernel.compile(ARGUMENTS)
    handle.wait()
    assert handle.done() and runs()["frontend"] == 1


def test_precompile_under_the_global_lock(f_cu, monkeypatch):
    kernel, real = calls_f(f_cu), lowering.lower
    threads = []
    monkeypatch.setattr(lowering, "lower", lambda *a: (threads.append(1), real(*a))[1])
    with global_compiler_lock:
        numba_lto.precompile([(kernel, ARGUMENTS)])
    assert kernel.signatures == [ARGUMENTS] and len(threads) == 1


def test_waiting_for_precompile_under_the_global_lock(f_cu, monkeypatch):
    reached = about_to_take_the_lock(monkeypatch)
    kernel = calls_f(f_cu)
    with global_compiler_lock:
        handle = numba_lto.precompile([(kernel, ARGUMENTS)], wait=False)
        assert reached.wait(60)
        handle.wait(60)
        assert kernel.signatures == [ARGUMENTS]


def nested_calls(factor=3):
    """Fresh dispatchers, as in a new process."""

    def times(x):
        return x * factor

    inner = cuda.jit(device=True)(times)
    outer = cuda.jit(lambda x: inner(x) + 1)

    @cuda.jit(cache=True)
    def kernel(a):
        a[0] = outer(a[1])

    return kernel, outer, inner


@pytest.mark.parametrize(
    "ask",
    [
        lambda callee: callee.signatures,
        lambda callee: [signature.args for signature in callee.nopython_signatures],
        lambda callee: list(callee.overloads),
        lambda callee: list(callee.inspect_llvm()),
    ],
)
def test_device_functions_answer_after_a_hit(ask, runs):
    nested_calls()[0].compile(ARGUMENTS)
    runs()
    kernel, outer, inner = nested_calls()
    kernel.compile(ARGUMENTS)
    assert runs() == {}
    assert ask(inner) == outer.signatures == [(float32,)]
    assert runs() == {"frontend": 1}


def test_a_later_hit_does_not_compile_the_device_functions_of_an_earlier_one(runs):
    for _ in range(2):
        runs()
        kernel, *_ = nested_calls()
        kernel.compile(ARGUMENTS)
        kernel.compile((float64[::1],))
    assert runs() == {}


def test_a_device_function_has_its_signatures_after_a_hit_and_a_later_change():
    for _ in range(2):
        kernel, _, inner = nested_calls()
        kernel.compile(ARGUMENTS)
    inner.py_func.__closure__[0].cell_contents = object()
    assert inner.signatures == [(cuda.types.float32,)]
