"""How many workers this machine, or its container, has room for."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

MOST_WORKERS = 16
_MEMORY_PER_WORKER = 512 << 20


@functools.cache
def default_worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = container_limits(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    return max(1, min(MOST_WORKERS, cores or 1, *limits))


def container_limits(root: Path, membership: Path) -> Iterator[int]:
    """Yield the number of workers allowed by each CPU and memory limit, in cgroup v1 or v2."""
    for folder in _groups(root, membership):
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            yield math.ceil(quota[0] / quota[1])
        for limit in _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes"):
            yield limit // _MEMORY_PER_WORKER - 1  # one share is the parent's


def _groups(root: Path, membership: Path) -> Iterator[Path]:
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
            group = Path(path.lstrip("/"))
            yield from (root / controllers / level for level in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
