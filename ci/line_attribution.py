"""Check that Nsight Compute attributes one LTO kernel to both .py and .cu lines. Needs a GPU."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """import math, numpy as np, numba_lto
from numba import cuda
numba_lto.enable()
f = cuda.declare_device("f", "float32(float32)")
@cuda.jit(lto=True, lineinfo=True, link=["linked.cu"])
def kernel(a):
    i = cuda.grid(1)
    a[i] = f(a[i]) + math.cos(a[i])
kernel[256, 128](cuda.to_device(np.ones(256 * 128, np.float32)))
"""
SOURCE = """extern "C" __device__ int f(float* r, float x) {
  *r = expf(x) / x;
  return 0;
}
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "program.py").write_text(PROGRAM)
    Path(folder, "linked.cu").write_text(SOURCE)
    profile = ["ncu", "--clock-control=none", "--section=SourceCounters", "-o", "report"]
    subprocess.run([*profile, sys.executable, "program.py"], cwd=folder, check=True)
    show = ["ncu", "-i", "report.ncu-rep", "--page=source", "--print-source=cuda,sass", "--csv"]
    page = subprocess.check_output(show, cwd=folder, text=True)

counts = {}
for name, rows in re.findall(r'(?s)"File Path","([^"]+)"(.*?)(?="File Path"|\Z)', page):
    counts[Path(name).name] = len(re.findall(r'"0x[0-9a-f]+"', rows))
print("Instructions by file:", counts)
if not (counts.get("program.py") and counts.get("linked.cu")):
    sys.exit(page[:3000])
