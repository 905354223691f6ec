"""How many workers this machine, or its container, has room for."""

import contextlib
import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import descriptors

MOST_WORKERS = 16
_MEMORY_PER_WORKER = 512 << 20
_MEMORY_PER_BUILDER = 192 << 20  # without its tools, which take the place of a worker's
_TASKS_PER_BUILDER = 16  # it takes four, and the rest stay for the program and its workers
_DESCRIPTORS_PER_BUILDER = 8  # it takes two
_DESCRIPTORS_PER_WORKER = 4  # two pipes, its stderr, and the file that its job is read from
_DESCRIPTORS_KEPT_FREE = 12


@functools.cache
def default_worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = container_limits(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    return max(1, min(MOST_WORKERS, cores or 1, *limits))


def builders_allowed(
    workers: int, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Return how many builders fit beside the program, the server and this many workers."""
    available = re.search(r"MemAvailable: *(\d+)", _text(Path("/proc/meminfo")))
    memory, tasks = [int(available[1]) << 10 if available else 0], [_spare_tasks_of_user()]
    for folder in _groups(root, membership):
        used = re.search(r"(?m)^(?:anon|total_rss) (\d+)", _text(folder / "memory.stat"))
        memory += [limit - (int(used[1]) if used else 0) for limit in _memory_limits(folder)]
        running = sum(_numbers(folder / "pids.current"))
        tasks += [limit - running for limit in _numbers(folder / "pids.max")]
    by_memory = (min(memory) - workers * _MEMORY_PER_WORKER) // _MEMORY_PER_BUILDER - 1
    by_descriptors = descriptors.spare() // _DESCRIPTORS_PER_BUILDER
    return max(min(workers, by_memory, min(tasks) // _TASKS_PER_BUILDER, by_descriptors), 0)


def _spare_tasks_of_user() -> int:
    """Return how many more processes and threads ``ulimit -u`` allows. It does not bind root."""
    import resource

    spare = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if spare == resource.RLIM_INFINITY or os.getuid() == 0:
        return sys.maxsize
    for threads in Path("/proc").glob("[0-9]*/task"):
        with contextlib.suppress(OSError):  # it has ended meanwhile
            if threads.stat().st_uid == os.getuid():
                spare -= len(os.listdir(threads))
    return spare


def _memory_limits(folder: Path) -> list[int]:
    return _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")


def further_workers() -> int:
    """Return how many more workers leave enough files for the program and the build to open."""
    return max(descriptors.spare() - _DESCRIPTORS_KEPT_FREE, 0) // _DESCRIPTORS_PER_WORKER


def container_limits(root: Path, membership: Path) -> Iterator[int]:
    """Yield the number of workers allowed by each CPU and memory limit, in cgroup v1 or v2."""
    for folder in _groups(root, membership):
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            yield math.ceil(quota[0] / quota[1])
        for limit in _memory_limits(folder):
            yield limit // _MEMORY_PER_WORKER - 1  # one share is the parent's


def _groups(root: Path, membership: Path) -> Iterator[Path]:
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or {"cpu", "memory", "pids"} & set(controllers.split(",")):
            group = Path(path.lstrip("/"))
            yield from (root / controllers / level for level in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
