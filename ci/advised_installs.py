"""Break an install, do what the error says, and build again. It needs micromamba."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, install, with_wheels

PROGRAM = """
import warnings, numba_lto
warnings.filterwarnings("error", ".*(numba_lto|NUMBA_LTO|remote)")
from {host} import cuda
f = cuda.declare_device("f", "float32(float32)")
def build(text, **options):
    text += '\\nextern "C" __device__ int f(float* r, float x) {{ *r = x; return 0; }}'
    @cuda.jit(link=[numba_lto.Source.from_string(text, **options)])
    def kernel(a):
        a[0] = f(a[1])
    numba_lto.build(kernel, "void(float32[::1])", "sm_80")
{calls}
"""
SYNCS = """
@cuda.jit
def syncs():
    cuda.cg.this_grid().sync()
numba_lto.build(syncs, "void()", "sm_80")
"""
UPGRADES_MIDWAY = """
import os, subprocess, sys
build("")
subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", {wheel!r}], check=True)
if os.fork():  # running workers keep the old library, but a child starts new ones
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
build("// another")
"""


def run(python, calls, host, variables):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(PROGRAM.format(host=host, calls=calls))
        # Keep an installed toolkit from standing in for the part that is missing.
        environment = {name: value for name, value in os.environ.items() if "CUDA" not in name}
        environment |= {"PATH": "/usr/bin:/bin", "NUMBA_CUDA_ENABLE_PYNVJITLINK": "1"}
        environment |= {"NUMBA_LTO_CACHE_DIR": f"{folder}/cache", **variables}
        options = {"capture_output": True, "text": True, "timeout": 600}
        return subprocess.run([python, "app.py"], cwd=folder, env=environment, **options)


def mends(cause, python, calls="build('')", host="numba", **variables):
    """Whether the program fails for that cause, and works after the first command of the error."""
    before = run(python, calls, host, variables)
    error = before.stderr.partition(cause)[2]
    command = re.search(r"""pip install((?: "[^"]+"| '[^']+'| --[\w-]+| \S+==\S+)+)""", error)
    is_advised = before.returncode and (command or "restart the program" in error.lower())
    if command:
        # This checkout, and not a release of that name.
        install(python, *shlex.split(command[1].replace("numba-lto[", f"{ROOT}[")))
    after = run(python, calls, host, variables)
    passed = is_advised and not after.returncode
    print(f"== {cause}: {'ok' if passed else 'FAILED'}, {command[0] if command else 'restart'}")
    if not passed:
        print(f"Before:\n{before.stderr[-1000:]}\nAfter:\n{after.stderr[-1000:]}")
    sys.stdout.flush()
    return passed


def patch(python, module, function):
    (path,) = python.parents[1].glob(f"lib/*/site-packages/{module}")
    path.write_text(f"{path.read_text()}\ndef {function}(changed): pass\n")


def cases(root):
    python = with_wheels(root / "cu13", "3.12", ROOT)
    yield mends("was not found", python)
    yield mends("The header curand", python, "build('#include <curand_kernel.h>')")
    yield mends("needs an nvcc", python, "build('', compiler='nvcc')")
    remote = {"NUMBA_LTO_REMOTE": (root / "remote").as_uri(), "NUMBA_LTO_REMOTE_KEY": "k" * 32}
    yield mends("a package is missing", python, **remote)
    patch(python, "numba_cuda/numba/cuda/compiler.py", "kernel_fixup")
    yield mends("is not as expected", python)
    install(python, "--no-deps", "nvidia-nvjitlink==13.0.*")
    yield mends("newer than nvJitLink 13.0", python)
    other_nvrtc = UPGRADES_MIDWAY.format(wheel="nvidia-cuda-nvrtc<13.1")
    yield mends("while this program ran", python, other_nvrtc)
    install(python, "numba-cuda-mlir==0.5.1")
    yield mends("numba-cuda-mlir 0.5.1 is not supported", python, host="numba_cuda_mlir")
    patch(python, "numba_cuda_mlir/mlir_lowering.py", "get_mlir_module_str")
    yield mends("is not as expected", python, host="numba_cuda_mlir")

    python = with_wheels(root / "cu12", "3.12", f"{ROOT}[cu12]", "cuda-toolkit==12.8.*")
    yield mends("libcudadevrt.a", python, SYNCS)  # missing, or from another installed toolkit
    install(python, "numba-cuda==0.30.3", "numba<0.65")  # it cannot import beside the newest Numba
    yield mends("numba-cuda 0.30.3 is not supported", python)


with tempfile.TemporaryDirectory() as folder:
    sys.exit(not all(list(cases(Path(folder)))))
