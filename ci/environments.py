"""Throw-away Python environments for the scripts beside this one. They need micromamba."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def conda(folder, *packages):
    """Return the environment variables that activate it."""
    command = ["micromamba", "create", "-q", "-y", "-p", folder, "-c", "conda-forge", *packages]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    path = os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])
    return os.environ | {"CONDA_PREFIX": str(folder), "PATH": path}


def with_wheels(folder, python, *requirements):
    """Return the interpreter of a virtual environment on conda-forge's Python."""
    base = folder.with_name(f"python{python}")
    if not base.exists():
        conda(base, f"python={python}")
    subprocess.run([base / "bin" / "python", "-m", "venv", folder], check=True)
    interpreter = folder / "bin" / "python"
    install(interpreter, *requirements)
    return interpreter


def install(interpreter, *arguments):
    subprocess.run([interpreter, "-m", "pip", "install", "-q", *arguments], check=True)
