"""Make a virtual environment with numba_lto and its test tools, and run something in it.

python ci/run_tests.py                      the tests, on CUDA 13
python ci/run_tests.py --cuda 12 -k cache   other arguments go to pytest
python ci/run_tests.py --example            the first example
python ci/run_tests.py --lint               ruff and mypy
"""

import argparse
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def prepare(cuda):
    folder = ROOT / f".venv-cu{cuda}"
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    stamp = folder / "installed"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, clear=True, with_pip=True)
        extras = f"cu{cuda},test,lint" + ",mlir" * (cuda == "13")
        install = [python, "-m", "pip", "install", "-qq", "-e", f"{ROOT}[{extras}]"]
        subprocess.run(install, check=True)
        stamp.write_text(wanted)
    return python


def main():
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--cuda", choices=["12", "13"], default="13")
    parser.add_argument("--example", action="store_true")
    parser.add_argument("--lint", action="store_true")
    arguments, for_pytest = parser.parse_known_args()
    python = prepare(arguments.cuda)
    if arguments.example:
        commands = [["examples/link_kinds/main.py"]]
    elif arguments.lint:
        commands = [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]]
    else:
        commands = [["-m", "pytest", "-q", "-n", "auto", *for_pytest]]
    return max(subprocess.run([python, *command], cwd=ROOT).returncode for command in commands)


if __name__ == "__main__":
    sys.exit(main())
