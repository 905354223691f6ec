import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "numba_lto"
# Each row may import only from itself and the rows above it.
ROWS = [
    "_startup _version errors settings takeover",
    "process",
    "binaries",
    "toolkit",
    "process.workers",
    "cache",
    "cxx",
    "pipeline",
    "proof",
    "host kernels builders header",
    "host.numba_cuda",
    "host.mlir",
    "bundles mathdx",
    "doctor",
    "pynvjitlink cli __init__ __main__",
]
HOST_PACKAGES = {
    "host.numba_cuda": {"numba", "numba_cuda", "llvmlite"},
    "host.mlir": {"numba_cuda_mlir"},
}
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imported_names(module):
    """All that it imports, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["numba_lto", *module.split(".")][: -node.level] if node.level else []
            named = node.module.split(".") if node.module else []
            yield from ([*base, *named, alias.name] for alias in node.names)


def own_module(name):
    for end in range(len(name), -1, -1):
        for found in ".".join(name[:end]), ".".join([*name[:end], "__init__"]):
            if found in FILES:
                return found


IMPORTS = {module: list(imported_names(module)) for module in FILES}
GRAPH = {
    module: {own_module(name[1:]) for name in names if name[0] == "numba_lto"}
    for module, names in IMPORTS.items()
}


def layer(module):
    layers = [name for row in ROWS for name in row.split() if f"{module}.".startswith(f"{name}.")]
    assert layers, f"{module} is in no row of the layout"
    return max(layers, key=len)


def row(module):
    return next(index for index, names in enumerate(ROWS) if layer(module) in names.split())


def test_each_layer_imports_only_from_those_above_it():
    assert [(a, b) for a, used in GRAPH.items() for b in used if row(b) > row(a)] == []


@pytest.mark.parametrize("host", HOST_PACKAGES)
def test_only_a_hosts_folder_imports_its_packages(host):
    users = [m for m in FILES if any(name[0] in HOST_PACKAGES[host] for name in IMPORTS[m])]
    assert [module for module in users if layer(module) != host] == []


def test_no_host_imports_from_another():
    pairs = {(layer(a), layer(b)) for a, used in GRAPH.items() for b in used}
    assert [(a, b) for a, b in pairs if a != b and {a, b} <= HOST_PACKAGES.keys()] == []


def test_there_is_no_import_circle():
    order = list(graphlib.TopologicalSorter(GRAPH).static_order())  # a circle raises CycleError
    assert order.index("errors") < order.index("kernels.building") < order.index("__init__")
