"""Fork a copy of the program that can compute, and cannot disturb the program or use its GPU.

``os.fork`` will not do for a program that did not ask to be forked. It runs the fork handlers of
C libraries, and OpenBLAS's hangs the program if another thread is multiplying matrices. Its child
is also seen by the program's ``os.wait``. So this calls Linux's ``clone`` between Python's own
fork hooks. A lock of the C library may then be held in the copy, and the caller must be ready to
kill a copy that stalls.
"""

import collections
import contextlib
import ctypes
import gc
import logging
import mmap
import os
import re
import signal
import socket
import sys
import sysconfig
import threading
import types
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import chain, starmap, tee
from operator import call
from pathlib import Path
from typing import cast

_CLONE = {"x86_64": 56, "aarch64": 220}
_PR_SET_PDEATHSIG = 1
_CLONE_PARENT = 0x8000
_WALL = 0x40000000
_DRIVER_CODE = re.compile(rb"(?m)^(\w+)-(\w+) ..x. .*/libcuda\.so")
_FORK_WARNINGS = ("ignore", re.compile(".*fork", re.DOTALL), Warning, None, 0)
_Step = Callable[[], object]
_run = cast(Callable[[object], int | None], call)
_inherited: list[object] = []
"""What a copy keeps alive, since a finalizer could delete a file or free memory on the GPU."""


def obstacle() -> str | None:
    """Say why this process cannot be copied, if it cannot."""
    if sys.platform != "linux" or os.uname().machine not in _CLONE:
        return "it needs Linux on x86-64 or Arm"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "this Python has no global interpreter lock"
    if not isinstance(sys.modules["_thread"].start_new_thread, types.BuiltinFunctionType):
        return "the program has replaced Python's threads, as gevent does"
    try:
        if b"/dev/infiniband/" in _memory_map():
            return "the program uses InfiniBand, whose memory a fork can damage"
    except OSError:
        return "/proc is not mounted"
    return None


def start(task: Callable[[socket.socket], None], ends: Sequence[socket.socket]) -> int:
    """Run `task` in a copy of this process for each of `ends`, which is all that it keeps open.

    Returns their process group, for `end`. They are killed when the calling thread ends. The
    program is copied only once, and the copies make the others.
    """
    program, kept = os.getpid(), [each.fileno() for each in ends]
    with contextlib.ExitStack() as stack:
        null = os.open(os.devnull, os.O_RDWR)
        stack.callback(os.close, null)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        stack.enter_context(_without_fork_warnings())
        first = _fork([*_closing(null, kept), *_disarming_the_driver(), *_keeping_objects()])
        if first == 0:
            try:
                _follow(program)
                os.setsid()  # out of the reach of Ctrl-C
                for step in _closing(null, kept):  # again, for what was opened at the last moment
                    step()
                _leave_the_program()
                task(_multiply(ends, program))
            finally:
                os._exit(0)
    return first


def end(group: int) -> None:
    """Kill whichever copies still run. Until then none is reaped, so each keeps its number."""
    for kill in os.kill, os.killpg:  # the first may not have made the group yet
        with contextlib.suppress(OSError):
            kill(group, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.waitpid(group, _WALL)
        while True:
            os.waitpid(-group, _WALL)  # raises when none is left


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)  # its calls keep the interpreter lock


def _memory_map() -> bytes:
    return Path("/proc/self/maps").read_bytes()


def _clone(flags: int = 0) -> Callable[[], int]:
    """A fork that signals nothing when it ends, which also hides it from a plain ``wait``."""
    arguments = map(ctypes.c_long, (_CLONE[os.uname().machine], flags, 0, 0, 0, 0))
    return partial(_libc().syscall, *arguments)


def _fork(first_in_child: Sequence[_Step]) -> int:
    """`first_in_child` run before any Python code does, so they must be written in C."""
    before, in_parent, in_child = (
        ctypes.PYFUNCTYPE(None)((f"PyOS_{hook}", ctypes.pythonapi))
        for hook in ("BeforeFork", "AfterFork_Parent", "AfterFork_Child")
    )
    # Between the hooks a single bytecode could hand the interpreter lock to a thread that the
    # child does not have. Iterators make the calls, and choose by the result, without any.
    first: list[Callable[[], int | None]] = [before, _clone()]
    results, choices = tee(map(_run, first))
    steps: dict[int | None, list[_Step]] = {None: [], 0: [*first_in_child, in_child]}
    collections.deque(map(_run, chain.from_iterable(map(steps.get, choices, [[], [in_parent]]))), 0)
    _, pid = results
    if pid is None or pid < 0:
        raise OSError("the system refused to fork")
    return int(pid)


def _closing(null: int, kept: Collection[int]) -> list[_Step]:
    """Steps that put the null device in place of each open file.

    A descriptor that was only closed would be used again, and its Python object would then write
    into one of our files.
    """
    opened = {*map(int, os.listdir("/proc/self/fd"))} - {null, *kept}
    return [partial(_libc().dup2, null, descriptor) for descriptor in opened]


def _disarming_the_driver() -> Iterator[_Step]:
    """Steps after which a call of the CUDA driver ends the copy, since its code cannot run."""
    yield partial(_libc().signal, signal.SIGSEGV, _libc()._exit)
    for bounds in _DRIVER_CODE.findall(_memory_map()):
        low, high = (int(bound, 16) for bound in bounds)
        region = ctypes.c_void_p(low), ctypes.c_size_t(high - low)
        yield partial(_libc().mprotect, *region, mmap.PROT_READ)


def _keeping_objects() -> list[_Step]:
    """Steps that keep the program's garbage, and the thread-local values that Python would drop."""
    kinds: list[type] = [threading.local]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    instances = starmap(gc.get_referrers, [kinds])
    values = starmap(gc.get_referents, starmap(gc.get_referents, instances))
    return [gc.disable, gc.unfreeze, partial(_inherited.extend, values), gc.freeze]


@contextlib.contextmanager
def _without_fork_warnings() -> Iterator[None]:
    """JAX warns from a fork handler. ``catch_warnings`` would undo other threads' changes."""
    filters = vars(warnings)["filters"]
    filters.insert(0, _FORK_WARNINGS)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_FORK_WARNINGS)


def _follow(program: int) -> None:
    _libc().prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != program:
        os._exit(0)


def _multiply(ends: Sequence[socket.socket], program: int) -> socket.socket:
    """Halve `ends` between this copy and a new sibling, until each has one."""
    while len(ends) > 1:
        mine, others = ends[::2], ends[1::2]
        if _clone(_CLONE_PARENT)() == 0:  # with one thread, Python needs no hooks
            _follow(program)
            mine, others = others, mine
        for other in others:
            other.close()
        ends = mine
    return ends[0]


def _leave_the_program() -> None:
    """Drop every hook through which the program's own code could run."""
    import resource

    # A kernel may be launched amid the import of its module, by a thread that is not here.
    sys.modules["_frozen_importlib"]._module_locks.clear()
    _inherited.extend([dict(vars(sys)), dict(vars(threading)), [*gc.callbacks]])
    gc.callbacks.clear()
    gc.enable()
    for module in sys, threading:
        module.settrace(None)
        module.setprofile(None)
    sys.stdin = sys.stdout = sys.stderr = open(os.devnull, "r+")  # noqa: SIM115
    for module, hook in (sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook"):
        setattr(module, hook, lambda *_: None)
    warnings.showwarning = lambda *_, **__: None
    logging.disable(sys.maxsize)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV}:
        action = signal.SIG_IGN if number == signal.SIGPIPE else signal.SIG_DFL
        _inherited.append(signal.signal(number, action))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # for a driver that is not loaded yet
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # short of memory, the system is to kill a copy first
        Path("/proc/self/oom_score_adj").write_text("1000")
