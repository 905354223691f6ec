"""Install from a wheel and from a git URL, and check that the variable alone switches it on."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from environments import ROOT, install

PROGRAM = """
from numba import cuda
linker = cuda.cudadrv.driver._Linker(cc=(9, 0), lto=True)
linker.add_cu("#include <cstdint>\\n__global__ void k(std::int32_t* a) { *a = 1; }")
print(type(linker).__module__, linker.complete().code[1:4].decode())
"""

with tempfile.TemporaryDirectory() as folder:
    venv.create(folder, with_pip=True)
    python = Path(folder, "Scripts" if os.name == "nt" else "bin", "python")
    subprocess.run(
        [python, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
    )
    # The wheel's extra brings the toolkit for both.
    for source in f"{next(Path(folder).glob('*.whl'))}[cu13]", f"git+{ROOT.as_uri()}":
        install(python, source)
        environment = os.environ | {"NUMBA_CUDA_ENABLE_PYNVJITLINK": "1", "NUMBA_LTO_CACHE": "off"}
        output = subprocess.check_output([python, "-c", PROGRAM], cwd=folder, env=environment)
        print(source, "->", output.decode().strip())
        if output.split() != [b"numba_lto.host.linker", b"ELF"]:
            sys.exit("numba_lto was not switched on")
        subprocess.run([python, "-m", "pip", "uninstall", "-q", "-y", "numba-lto"], check=True)
