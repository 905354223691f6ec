"""Run `scenario.py` in fresh processes, each with the files and caches that its setup asks for."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import workloads

_TIMEOUT = 300


class Setup(NamedTuple):
    mode: str = "serial"
    after: "Setup | None" = None
    """The run whose caches this one starts from. Without one they are empty."""
    edit: str | None = None
    half: int | None = None
    """Launch only the first or the second half of the kernels."""
    ahead: bool = True
    cores: int | None = None
    cache_option: bool = False
    bundle: bool = False
    memory: bool = False
    """Sample memory, which slows the run."""


class Run(NamedTuple):
    side: str
    """One of stock, numba_lto and before."""
    host: str
    workload: str
    setup: Setup

    @property
    def earlier(self):
        return self.setup.after and self._replace(setup=self.setup.after)


class Runner:
    def __init__(self, root, has_gpu, kernels, before):
        self.root, self.has_gpu, self.kernels, self.before = root, has_gpu, kernels, before
        self.reports = {}
        self._caches = {}

    def measure(self, run):
        """Add a report for `run`. One that failed has only an "error"."""
        if run.earlier and run.earlier not in self._caches:
            self.measure(run.earlier)
        scratch = Path(tempfile.mkdtemp(dir=self.root))
        try:
            report = self._measure(run, scratch)
        except (OSError, subprocess.SubprocessError) as error:
            report = {"error": str(error)}
        self._caches.setdefault(run, scratch / "caches")
        self.reports.setdefault(run, []).append(report)
        print(*run[:3], _differences(run.setup), report, file=sys.stderr, flush=True)

    def _measure(self, run, scratch):
        caches = scratch / "caches"
        if run.earlier:
            shutil.copytree(self._caches[run.earlier], caches)
        caches.mkdir(exist_ok=True)
        # numba_lto's runs take turns in one folder, as a developer's do. Stock's run side by side.
        folder = scratch / "app" if run.side == "stock" else self.root.joinpath(*run[:3])
        workloads.write(folder, run.workload, self.kernels or 32)
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        if run.setup.edit:
            workloads.edit(folder, run.setup.edit)
        environment = self._environment(run, caches)
        if run.setup.bundle:
            folder = self._moved_bundle(folder, scratch, environment)
            environment["NUMBA_LTO_BUNDLES"] = str(folder / "bundle")
        command = [sys.executable, str(Path(__file__).with_name("scenario.py"))]
        if run.setup.cores:
            cores = sorted(os.sched_getaffinity(0))[: run.setup.cores]
            command = ["taskset", "-c", ",".join(map(str, cores)), *command]
        with open(scratch / "output", "w") as output:
            start = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output)
            try:
                peak = _peak_memory(process, environment) if run.setup.memory else None
                while process.poll() is None and time.perf_counter() < start + _TIMEOUT:
                    time.sleep(0.002)
            finally:
                process.kill()
            whole = time.perf_counter() - start
        if status := process.wait():
            return {"error": f"exit status {status}"}
        report = json.loads((scratch / "output").read_text().splitlines()[-1])
        return report | {"process": whole, "memory": peak}

    def _environment(self, run, caches):
        setup, is_stock = run.setup, run.side == "stock"
        scenario = {"mode": setup.mode, "half": setup.half, "kernels": self.kernels}
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | {
            "SCENARIO": json.dumps(scenario | {"has_gpu": self.has_gpu, "is_stock": is_stock}),
            "HOST": run.host,
            "CACHE": str(int(setup.cache_option)),
            "NUMBA_CUDA_ENABLE_PYNVJITLINK": "" if is_stock else "1",
            "NUMBA_LTO_AHEAD": "" if setup.ahead else "0",
            "NUMBA_LTO_CACHE_DIR": str(caches / "ours"),
            "NUMBA_CACHE_DIR": str(caches / "numba"),
            "CUDA_CACHE_PATH": str(caches / "driver"),
        }
        if is_stock:  # it does not look for a header beside its source
            environment["NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS"] = "."
        if is_stock and not self.has_gpu:
            environment |= {"NUMBA_LTO_CACHE": "off", "NUMBA_LTO_WORKERS": "0"}
        if run.side == "before":
            paths = filter(None, [str(self.before), environment.get("PYTHONPATH")])
            environment["PYTHONPATH"] = os.pathsep.join(paths)
        return environment

    def _moved_bundle(self, folder, scratch, environment):
        arch = "sm_90"
        if self.has_gpu:
            query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
            arch = "sm_" + subprocess.check_output(query, text=True).split()[0].replace(".", "")
        original = shutil.copytree(folder, scratch / "original")
        build = ["build", "app", "--signature", "void(f4[::1], f4[::1])", "--arch", arch]
        hidden = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_LTO_CACHE_DIR": str(scratch / "builder")}
        subprocess.run(
            [sys.executable, "-m", "numba_lto", *build, "-o", "bundle"],
            cwd=original,
            env=environment | hidden,
            check=True,
            stdout=sys.stderr,
            timeout=_TIMEOUT,
        )
        return original.rename(scratch / "moved")


def _differences(setup):
    return {name: value for name, value in setup._asdict().items() if value and name != "after"}


def _peak_memory(process, environment):
    """Of the program and all that it starts, counting each shared page once."""
    peak, deadline = 0, time.perf_counter() + _TIMEOUT
    while process.poll() is None and time.perf_counter() < deadline:
        total = 0
        for member in psutil.process_iter():
            # Not by descent, since a forked process may have been given a new parent.
            with contextlib.suppress(psutil.Error):
                if member.environ().get("NUMBA_CACHE_DIR") == environment["NUMBA_CACHE_DIR"]:
                    total += member.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(0.05)
    return peak
