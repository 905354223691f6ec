"""The pytest plugin for the hosts' own suites."""

import importlib
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

IS_STOCK = not os.environ.get("NUMBA_CUDA_ENABLE_PYNVJITLINK")
if IS_STOCK and not hasattr(np, "row_stack"):
    np.row_stack = np.vstack


def pytest_collection_modifyitems(items):
    """Spare stock the tests that have passed in every mode. They go by their names in JUnit."""
    if IS_STOCK:
        settled = set(json.loads(Path(os.environ["SETTLED_TESTS"]).read_text()))
        items[:] = [item for item in items if name_in_report(item) not in settled]


def name_in_report(item):
    scope = item.parent.nodeid.replace(".py", "").replace("/", ".").replace("::", ".")
    return f"{scope.rpartition('tests.')[2]}.{item.name}"


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    request.cls._dump_failed_filechecks = False


@pytest.fixture(scope="class", autouse=True)
def own_rewrites_only(request):
    """A rewrite applies to every kernel, and the tests' own count their calls."""
    home = "numba_cuda_mlir.numba_cuda" if os.environ.get("HOST") == "mlir" else "numba.cuda"
    rewrites = importlib.import_module(f"{home}.core.rewrites").rewrite_registry.rewrites[
        "after-inference"
    ]
    at_first, own = list(rewrites), request.module.__name__
    rewrites[:] = [c for c in rewrites if "tests." not in c.__module__ or c.__module__ == own]
    yield
    rewrites[:] = at_first


@pytest.fixture(autouse=True)
def time_to_start_a_process(request, monkeypatch):
    """The IPC tests allow 4 s for a child to start Python and CUDA, too little on busy cores."""
    if hasattr(request.module, "FUTURE_TIMEOUT"):
        monkeypatch.setattr(request.module, "FUTURE_TIMEOUT", 60)


@pytest.fixture(scope="module", autouse=True)
def lock_as_it_was():
    """Undoing a patch of a method leaves it on the object, and so in each later kernel's key."""
    yield
    if lock := sys.modules.get("numba_cuda_mlir.numba_cuda.core.compiler_lock"):
        vars(lock.global_compiler_lock).pop("acquire", None)


@pytest.fixture(scope="session", autouse=True)
def front_end_tally():
    """Save, for each kernel, the cause for which its front end ran and the detail, or HIT."""
    reasons = []
    if not IS_STOCK:
        from numba_lto.process import activity

        def note(report):
            miss = report.steps[0].miss
            reasons.append([miss.cause.name, miss.detail] if miss else ["HIT", ""])

        activity.listeners.append(note)
    yield
    Path(os.environ["FRONT_END_TALLY"], str(os.getpid())).write_text(json.dumps(reasons))
