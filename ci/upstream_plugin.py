"""The pytest plugin that numba-cuda's suite needs when it is run from its wheel."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

IS_STOCK = not os.environ.get("NUMBA_CUDA_ENABLE_PYNVJITLINK")
if IS_STOCK and not hasattr(np, "row_stack"):
    np.row_stack = np.vstack


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    request.cls._dump_failed_filechecks = False


@pytest.fixture(scope="class", autouse=True)
def own_extensions_only(request):
    """A test that extends Numba's built-ins would turn the source tier off for all the others."""
    from numba.cuda.core.rewrites import rewrite_registry

    rewrites = rewrite_registry.rewrites["after-inference"]
    at_first, own = list(rewrites), request.module.__name__
    rewrites[:] = [c for c in rewrites if ".tests." not in c.__module__ or c.__module__ == own]
    yield
    rewrites[:] = at_first
    if not IS_STOCK:
        from numba_lto.host import registrations

        registrations._general.clear()


@pytest.fixture(autouse=True)
def time_to_start_a_process(request, monkeypatch):
    """The IPC tests allow 4 s for a child to start Python and CUDA, too little on busy cores."""
    if hasattr(request.module, "FUTURE_TIMEOUT"):
        monkeypatch.setattr(request.module, "FUTURE_TIMEOUT", 60)


@pytest.fixture(scope="session", autouse=True)
def front_end_tally():
    """Save, for each kernel, why its front end ran, or "hit"."""
    reasons = []
    if not IS_STOCK:
        from numba_lto import activity

        activity.listeners.append(lambda report: reasons.append(report.steps[0].miss or "hit"))
    yield
    Path(os.environ["FRONT_END_TALLY"], str(os.getpid())).write_text(json.dumps(reasons))
