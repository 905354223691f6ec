"""Install from a wheel and from a git URL, and do what a new user would after each.

The variable alone must switch numba_lto on, and the first example and the tutorial must run.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from environments import ROOT, install

sys.path.append(str(ROOT / "tests"))
import manual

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
        install(python, "cuda-toolkit[nvcc]")
        home = Path(tempfile.mkdtemp(dir=folder))
        tools = [python.parent, *Path(folder).rglob("nvidia/cu13/bin"), os.environ["PATH"]]
        environment = os.environ | {
            "PATH": os.pathsep.join(map(str, tools)),
            "PYTHONUNBUFFERED": "1",
            "NUMBA_LTO_CACHE_DIR": str(home / "cache"),
        }
        switched_on = environment | {"NUMBA_CUDA_ENABLE_PYNVJITLINK": "1"}
        output = subprocess.check_output([python, "-c", PROGRAM], cwd=home, env=switched_on)
        if output.split() != [b"numba_lto.host.numba_cuda.linker", b"ELF"]:
            sys.exit("numba_lto was not switched on")
        example = ROOT / "examples" / "link_kinds" / "main.py"
        subprocess.run([python, example], cwd=home, env=environment, check=True)
        tutorial = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
        print(f"{source}: {manual.follow(tutorial, home, environment, has_gpu=False)} commands ran")
        subprocess.run([python, "-m", "pip", "uninstall", "-q", "-y", "numba-lto"], check=True)
