"""The pytest plugin that numba-cuda's suite needs when it is run from its wheel."""

import os

import numpy as np
import pytest

if not os.environ.get("NUMBA_CUDA_ENABLE_PYNVJITLINK") and not hasattr(np, "row_stack"):
    np.row_stack = np.vstack


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request):
    request.cls._dump_failed_filechecks = False
