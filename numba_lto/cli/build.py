"""``numba-lto build``. The front end holds the GIL, so the work is spread over shards."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from .. import settings
from ..cache import bundles
from ..cache.store import Store
from ..errors import SettingError
from ..workers import limits
from . import recording

_SHARD = "import sys; from numba_lto.cli.shard import main; main(sys.argv[1], sys.argv[2])"


def main(arguments: argparse.Namespace) -> int:
    started = time.perf_counter()
    plan = _plan(arguments)
    output = os.path.abspath(arguments.output)
    os.makedirs(output, exist_ok=True)
    results = _run_shards(plan, output, arguments.jobs or limits.default_worker_count())
    Store(output).seal()

    def said(kind: str) -> list[str]:
        return sorted({text for result in results for text in result[kind]})

    for note in said("notes"):
        print(f"numba-lto: {note}", file=sys.stderr)
    for failure in said("failures"):
        print(f"numba-lto: {failure}\n", file=sys.stderr)
    built = sum(result["built"] for result in results)
    if built:
        bundles.mark(output)
    failed = f", {len(said('failures'))} failed" if said("failures") else ""
    print(f"Built {built} kernels into {output} in {time.perf_counter() - started:.1f} s{failed}")
    return 1 if failed else 0


def _plan(arguments: argparse.Namespace) -> dict[str, Any]:
    settings.current()
    files = [*arguments.recording, *(t for t in arguments.targets if t.endswith(".json"))]
    recordings = [recording.load(path) for path in files]
    targets = [target for target in arguments.targets if target not in files]
    if not targets and not recordings:
        raise SettingError("Name a MODULE[:KERNEL] to build, or a --recording.")
    recorded = [kernel for _, kernels in recordings for kernel in kernels]
    architectures = arguments.arch or sorted({kernel["arch"] for kernel in recorded})
    if not architectures:
        raise SettingError("Name the GPUs to build for, such as with --arch sm_90.")
    return {
        "targets": targets,
        "signatures": arguments.signature,
        "recorded": recorded,
        "architectures": architectures,
        "path": [os.getcwd(), *(folder for folder, _ in recordings)],
    }


def _run_shards(plan: dict[str, Any], output: str, count: int) -> list[dict[str, Any]]:
    environment = os.environ | {
        settings.SWITCH: "1",
        "NUMBA_LTO_CACHE": "all",
        "NUMBA_LTO_CACHE_DIR": output,
        "NUMBA_LTO_CACHE_SIZE": "1024TiB",
        "NUMBA_LTO_BUNDLES": "",
        "NUMBA_LTO_STRICT_BUNDLES": "",
        "NUMBA_LTO_WORKERS": "1",
    }
    # NumPy would start a thread for each core in each shard.
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory(prefix="numba_lto_") as shared:
        Path(shared, "plan").write_text(json.dumps(plan))
        shards = [
            subprocess.Popen([sys.executable, "-c", _SHARD, shared, str(index)], env=environment)
            for index in range(count)
        ]
        try:
            codes = [shard.wait() for shard in shards]
        finally:
            for shard in shards:
                shard.kill()
                shard.wait()
        return [_result(Path(shared, f"result{index}"), code) for index, code in enumerate(codes)]


def _result(path: Path, code: int) -> Any:
    if path.exists():
        return json.loads(path.read_text())
    failure = f"A build process died with status {code}. If memory ran out, lower -j."
    return {"built": 0, "notes": [], "failures": [failure]}
