import numpy as np
import pytest
from numba import cuda
from support import SIGNATURE, calls_f, multiplies_by, source

import numba_lto

pytestmark = pytest.mark.slow
distributed = pytest.importorskip("distributed")


@pytest.fixture
def client():
    """Its workers are daemonic processes that share a cache folder, with numba_lto off."""
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=3, **options) as cluster, cluster.get_client() as made:
        yield made


def sent_kernel():
    text = source("K * M", prefix='#include "m.h"\n')
    linked = numba_lto.Source.from_string(text, headers={"m.h": "#define M 3"}, defines={"K": 37})
    f = cuda.declare_device("f", "float32(float32)", link=linked)

    @cuda.jit(device=True)
    def helper(x):
        return f(x)

    @cuda.jit(cache=True)
    def kernel(a):
        a[0] = helper(a[1])

    return kernel


def on_every_worker(client, task, kernel):
    workers = client.scheduler_info()["workers"]
    results = client.gather([client.submit(task, kernel, workers=[w], pure=False) for w in workers])
    runs = client.run(numba_lto.stats).values()
    assert {stage: sum(counts[stage] for counts in runs) for stage in numba_lto.stats()} == {
        "frontend": 1,
        "nvvm": 1,
        "nvrtc": 1,
        "link": 1,
    }
    assert all(client.run(numba_lto.is_enabled).values())
    return results


def test_workers_build_each_entry_once_and_name_a_missing_file(client, f_cu):
    def build(kernel, signature=SIGNATURE):
        return numba_lto.build(kernel, signature, "sm_90").cubin

    first, *others = on_every_worker(client, build, sent_kernel())
    assert others == [first, first]

    kernel = calls_f("project/f.cu")
    assert multiplies_by(client.submit(build, kernel).result(), 111)
    f_cu.unlink()
    with pytest.raises(numba_lto.InputError, match=f"{f_cu} not found"):
        client.submit(build, kernel, pure=False).result()


@pytest.mark.gpu
def test_workers_launch(client):
    def launch(kernel):
        a = np.float32([0, 2])
        kernel[1, 1](a)
        return a[0]

    assert on_every_worker(client, launch, sent_kernel()) == [222] * 3
