"""Threads and open files grow with the workers, and not with the sources."""

import threading

import pytest
from numba import cuda
from support import F_SOURCE, cubin, multiplies_by, source

from numba_lto.process.concurrency import about_to_wait, side_by_side
from numba_lto.process.workers import pool


def test_few_threads_wait_for_the_workers(monkeypatch):
    threads, real = set(), pool.run

    def run(*arguments, **options):
        threads.add(threading.current_thread())
        return real(*arguments, **options)

    monkeypatch.setattr(pool, "run", run)
    others = [cuda.CUSource(source(name=f"g{i}"), f"g{i}.cu") for i in range(20)]
    assert multiplies_by(cubin(cuda.CUSource(F_SOURCE), *others), 111)
    # The caller and the warm-up, and one for each worker both before and after the front end.
    assert len(threads) <= 2 + 2 * pool.size()


def test_the_first_error_in_order_is_raised_and_later_tasks_are_dropped():
    second_failed, ran = threading.Event(), []

    def first():
        about_to_wait()
        assert second_failed.wait(60)
        raise KeyError

    def second():
        second_failed.set()
        raise ValueError

    with pytest.raises(KeyError):
        side_by_side([first, second, lambda: ran.append(3)], helpers=lambda: 1)
    assert ran == []
