"""Make this folder's cache, bundle, recording and pickled kernel.

Run it with Python 3.11, in an environment that has numba_lto 0.1.0.
"""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numba_lto

assert numba_lto.__version__ == "0.1.0" and sys.version_info[:2] == (3, 11)
os.chdir(Path(__file__).parent)
os.environ.update(NUMBA_LTO_CACHE_DIR="cache", PYTHONDONTWRITEBYTECODE="1")
for folder in "cache", "bundle":
    shutil.rmtree(folder, ignore_errors=True)
for command in "run --record kernels.json app.py", "build -j 1 --recording kernels.json -o bundle":
    subprocess.run([sys.executable, "-m", "numba_lto", *command.split()], check=True)

# The code travels by value, as a notebook's does.
numba_lto.enable()
names = {"__name__": "notebook"}
exec(compile(Path("app.py").read_text(), "app.py", "exec"), names)
# It names a file of numba-cuda's. Blank the environment's path, and keep its length.
prefix = os.fsencode(sys.prefix)
Path("kernel.pickle").write_bytes(pickle.dumps(names["kernel"]).replace(prefix, b"_" * len(prefix)))
