"""Show how two releases of a host differ in what numba_lto patches or relies on, and in settings.

It installs both into throw-away folders, and imports each with this environment's libraries.
"""

import argparse
import ast
import difflib
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from environments import install

# For each host: its folder in numba_lto, the module with its `jit`, and its top-level package.
HOSTS = {
    "numba-cuda": ("numba_cuda", "numba.cuda", "numba_cuda"),
    "numba-cuda-mlir": ("mlir", "numba_cuda_mlir.cuda", "numba_cuda_mlir"),
}
READS_A_SETTING = re.compile(r"_?readenv|(os\.)?(getenv|environ\.get)")


def source_of(value):
    """Return the code of a function or class, without its comments and its layout."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(value))))
    except (TypeError, OSError):
        return "It has no Python source."


def functions(patches):
    for place in patches.functions():
        try:
            yield place, source_of(getattr(*patches.locate(place)))
        except (ImportError, AttributeError):
            continue


def lines_with(names, files):
    """Yield each of the names with the lines that assign or define it."""
    lines = [line.strip() for text in files for line in text.splitlines()]
    for name in names:
        pattern = re.compile(rf"(def|class) {name}\b|([\w.]+\.)?{name}(: [^=]+)? = ")
        yield (
            name,
            "\n".join(sorted({line for line in lines if name in line and pattern.match(line)})),
        )


def settings(files):
    """Return the calls that read each environment variable, which show its type and default."""
    found = {}
    for text in files:
        if "env" not in text:
            continue
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Call) and READS_A_SETTING.fullmatch(ast.unparse(node.func)):
                found.setdefault(ast.unparse(node.args[0]), set()).add(ast.unparse(node))
    return {name: "\n".join(sorted(calls)) for name, calls in found.items()}


def describe(host):
    """Print the facts about the release that this process imports, as JSON."""
    folder, jit_module, package = HOSTS[host]
    importlib.import_module(jit_module)
    patches = importlib.import_module(f"numba_lto.host.{folder}.hooks").PATCHES
    home = Path(sys.modules[package].__file__).parent
    assert home.is_relative_to(os.environ["PYTHONPATH"]), f"{home} is not the release to describe"
    files = [path.read_text() for path in home.rglob("*.py") if "tests" not in path.parts]
    private = set(" ".join(patches.needs.private_names.values()).split())
    facts = {
        "function": dict(functions(patches)),
        "private name": dict(lines_with(private, files)),
        "setting": settings(files),
    }
    print(json.dumps(facts))


def facts_of(host, release):
    with tempfile.TemporaryDirectory() as folder:
        install(
            sys.executable, "--no-deps", "--no-compile", f"--target={folder}", f"{host}=={release}"
        )
        code = f"import compare_hosts; compare_hosts.describe({host!r})"
        environment = os.environ | {"PYTHONPATH": folder, "NUMBA_CUDA_ENABLE_PYNVJITLINK": "0"}
        command = [sys.executable, "-c", code]
        return json.loads(
            subprocess.check_output(command, cwd=Path(__file__).parent, env=environment)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", choices=HOSTS)
    parser.add_argument("old", help="a release, such as 0.6.0")
    parser.add_argument("new")
    chosen = parser.parse_args()
    old, new = facts_of(chosen.host, chosen.old), facts_of(chosen.host, chosen.new)
    for kind in old:
        names = sorted(old[kind].keys() | new[kind].keys())
        changed = [name for name in names if old[kind].get(name) != new[kind].get(name)]
        for name in changed:
            texts = [facts[kind].get(name, "").splitlines() for facts in (old, new)]
            labels = [f"{kind} {name} in {release}" for release in (chosen.old, chosen.new)]
            print(*difflib.unified_diff(*texts, *labels, lineterm=""), "", sep="\n")
        print(f"== {len(changed)} of {len(names)} {kind}s changed.\n")


if __name__ == "__main__":
    main()
