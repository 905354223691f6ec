"""Run the examples for nvmath.device from nvmath-python's repository, as real_programs.py does.

It needs a GPU and nvmath-python. Each example checks its own result, and its edit adds a barrier to
the start of each kernel.
"""

import argparse
import ast
import os
import sys
import tempfile
from pathlib import Path

import real_programs


def with_edit(text):
    """Return the example with a comment for the edit at the start of each kernel."""
    lines, starts = text.splitlines(keepends=True), []
    for node in ast.walk(ast.parse(text)):
        decorators = " ".join(map(ast.unparse, getattr(node, "decorator_list", ())))
        if "cuda.jit" in decorators and "device=True" not in decorators:
            starts.append((node.body[0].lineno - 1, node.body[0].col_offset))
    for line, indent in sorted(starts, reverse=True):
        lines.insert(line, f"{' ' * indent}{real_programs.EDIT}cuda.syncthreads()\n")
    return "".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="+", type=Path, help="files in examples/device")
    real_programs.add_options(parser, ["stock first", "stock second", "first", "second", "edit"], 1)
    arguments = parser.parse_args()
    helpers = {str(path.resolve().parent) for path in arguments.examples}
    paths = [*helpers, *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    with tempfile.TemporaryDirectory() as folder:
        copies = [Path(folder, path.name) for path in arguments.examples]
        for copy, path in zip(copies, arguments.examples, strict=True):
            copy.write_text(with_edit(path.read_text()))
        return real_programs.compare(sys.executable, copies, arguments)


if __name__ == "__main__":
    sys.exit(main())
