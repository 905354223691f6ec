"""Make this folder's cache, remote, bundles, recording and pickled kernels.

Run it with Python 3.11, in an environment that has numba_lto 0.2.0.
"""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numba_lto

assert numba_lto.__version__ == "0.2.0" and sys.version_info[:2] == (3, 11)
os.chdir(Path(__file__).parent)
os.environ.update(NUMBA_LTO_CACHE_DIR="cache", PYTHONDONTWRITEBYTECODE="1")
os.environ.update(NUMBA_LTO_REMOTE="remote", NUMBA_LTO_REMOTE_KEY="made up")
for folder in "cache", "remote", "bundle", "portable":
    shutil.rmtree(folder, ignore_errors=True)
for command in [
    "run --record kernels.json app.py",
    "build -j 1 kernels.json -o bundle",
    "build -j 1 kernels.json --portable -o portable",
]:
    subprocess.run([sys.executable, "-m", "numba_lto", *command.split()], check=True)

# The code travels by value, as a notebook's does.
numba_lto.enable()
names = {"__name__": "notebook"}
exec(compile(Path("app.py").read_text(), "app.py", "exec"), names)
# They name files of numba-cuda's. Blank the environment's path, and keep its length.
prefix, kernels = os.fsencode(sys.prefix), (names["kernel"], names["with_header"])
Path("kernels.pickle").write_bytes(pickle.dumps(kernels).replace(prefix, b"_" * len(prefix)))
