"""Change values and registrations between two kernels of one process, in a random order.

The cubins must not depend on which kernels the cache has.
"""

import json
import random

import changes_between_kernels as changes
import front_end_reads
import pytest
from support import python

pytestmark = pytest.mark.slow

BUILD_PAIRS = """
import hashlib, json, numba_lto
numba_lto.enable()
results = {}
def build(name, names, kernel):
    exec(f"@cuda.jit\\ndef kernel(a): {kernel}", names)
    before = numba_lto.stats()["frontend"]
    cubin = numba_lto.build(names["kernel"], "void(float32[::1])", "sm_90").cubin
    results[name] = hashlib.sha256(cubin).hexdigest()[:8], numba_lto.stats()["frontend"] == before
for name, before, change in json.load(open("pairs.json")):
    names = {"__name__": "program"}
    exec(before + "\\nshared = device(lambda x: g(x))", names)
    build(f"before {name}", names, "a[0] = shared(a[1])")
    exec(change, names)
    build(f"after {name}", names, "a[0], a[1] = shared(a[2]), g(a[3])")
print(json.dumps(results))
"""


def check(tmp_path, host, chosen):
    pytest.importorskip(host)
    head = front_end_reads.HEAD if host == "numba" else front_end_reads.MLIR_HEAD
    head = head.replace("$V", "0")
    pairs = [(name, head + before, change) for name, (before, change) in chosen]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))

    def run(mode):
        options = {"NUMBA_LTO_CACHE": mode, "NUMBA_LTO_WORKERS": "0", "PYTHONWARNINGS": "ignore"}
        results = json.loads(python(BUILD_PAIRS, **options))
        hits = {name for name, (_, is_hit) in results.items() if is_hit}
        return {name: cubin for name, (cubin, _) in results.items()}, hits

    (first, _), (second, hits), (uncached, _) = map(run, ["on", "on", "off"])
    assert first == uncached
    assert second == uncached
    return hits


def of_host(host):
    if host == "numba":
        return changes.VALUES | changes.NUMBA_VALUES, changes.NUMBA_HOST
    return changes.VALUES, changes.MLIR_HOST


@pytest.mark.parametrize("host", ["numba", pytest.param("numba_cuda_mlir", marks=pytest.mark.long)])
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
def test_each_run_gives_the_same_cubins(tmp_path, host, seed):
    """The four seeds together have each change once."""
    values, of_the_host = (list(table.items())[seed::4] for table in of_host(host))
    chance = random.Random(seed)
    chance.shuffle(values)
    chance.shuffle(of_the_host)
    hits = check(tmp_path, host, values + of_the_host)
    assert {f"before {name}" for name, _ in values + of_the_host[:1] if name != "vouched"} <= hits


@pytest.mark.long
def test_a_registration_after_a_hit_comes_after_the_hosts_own(tmp_path):
    chosen = [("template", changes.NUMBA_HOST["template"])]
    assert "before template" in check(tmp_path, "numba", chosen)
