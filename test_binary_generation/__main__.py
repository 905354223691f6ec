import argparse
from pathlib import Path

from .generate import Binaries

parser = argparse.ArgumentParser(description="Build every kind of linker input.")
parser.add_argument("folder", type=Path)
parser.add_argument("--arch", type=int, default=90, help="such as 90 for sm_90")
arguments = parser.parse_args()
binaries = Binaries(arguments.folder, arguments.arch)
for name in binaries.recipes:
    print(binaries[name])
