"""The cost of starting Python, and of a hit in a small and in a large store. It needs no GPU."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads

from numba_lto.cache.entry import Entry
from numba_lto.cache.folder import Folder
from numba_lto.cache.keys import digest

HITS = """
import time, numba_lto
numba_lto.enable()
import app
from numba import float32
start = time.perf_counter()
for kernel, *_ in app.KERNELS:
    numba_lto.build(kernel, (float32[::1], float32[::1]), "sm_90")
print(time.perf_counter() - start, sum(numba_lto.stats().values()))
"""


def startup():
    command = [sys.executable, "-X", "importtime", "-c", "pass"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return int(re.search(r"(\d+) \|\s+numba_lto$", log, re.MULTILINE)[1]) / 1000


def hits(folder, store):
    environment = os.environ | {"NUMBA_LTO_CACHE_DIR": store.root}
    output = subprocess.check_output([sys.executable, "-c", HITS], cwd=folder, env=environment)
    return tuple(map(float, output.split()))


print(f"Starting Python: {statistics.median(startup() for _ in range(21)):.2f} ms")
with tempfile.TemporaryDirectory() as root:
    folder = workloads.write(Path(root, "app"), "reference", 16)
    stores = {size: Folder(os.path.join(root, str(size)), 2 << 30) for size in (200, 20_000)}
    for size, store in stores.items():
        hits(folder, store)
        for number in range(size - len(store.files())):
            store.put(digest(str(number)), Entry((os.urandom(4096),)))
    rounds = [[hits(folder, store) for store in stores.values()] for _ in range(9)]
    for size, runs in zip(stores, zip(*rounds, strict=True), strict=True):
        assert not any(built for _, built in runs), "not everything was a hit"
        times = sorted(seconds * 1000 for seconds, _ in runs)
        print(f"16 hits, {size} entries: {times[4]:.0f} ms ({times[0]:.0f} to {times[-1]:.0f})")
