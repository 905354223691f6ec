"""Time a fresh machine that gets the reference workload from a remote cache. It needs no GPU.

python benchmarks/remote_cache.py [--delay 0.03] [--runs 5]

The remote is moto's S3 server on this machine, with a delay added to each request.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from s3_server import S3Server

PROGRAM = """
import json, time
import numba_lto
numba_lto.enable()
import app
start = time.perf_counter()
for kernel, *_ in app.KERNELS:
    numba_lto.build(kernel, "void(float32[::1], float32[::1])", "sm_90")
print(json.dumps([time.perf_counter() - start, numba_lto.stats()]))
"""


def run(project, cache, environment, *, must_hit=True):
    (project / "main.py").write_text(PROGRAM)
    environment = os.environ | environment | {"NUMBA_LTO_CACHE_DIR": str(cache)}
    output = subprocess.check_output([sys.executable, "main.py"], cwd=project, env=environment)
    seconds, stats = json.loads(output)
    if must_hit and any(stats.values()):
        sys.exit(f"Something was compiled: {stats}")
    return seconds


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--delay", type=float, default=0.03)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, S3Server() as server:
        root = Path(folder)
        first, second = (workloads.write(root / name, "reference") for name in ("first", "second"))
        environment = server.environment(server.new_bucket())
        server.delay = arguments.delay
        print(f"first run         {run(first, root / 'cache', environment, must_hit=False):.2f} s")
        local, fresh = [], []
        for number in range(arguments.runs):
            local.append(run(first, root / "cache", environment))
            server.requests.clear()
            fresh.append(run(second, root / f"cache{number}", environment))
        for title, times in ("local second run", local), ("fresh machine", fresh):
            each = " ".join(f"{seconds:.2f}" for seconds in times)
            print(f"{title:18}{statistics.median(times):.2f} s ({each})")
        print(f"requests          {len(server.requests)}")


if __name__ == "__main__":
    main()
