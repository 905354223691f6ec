import ast

import pytest
from support import ROOT

PACKAGE = ROOT / "numba_lto"
ROWS = [
    {"_startup", "errors", "settings", "concurrency", "activity"},
    {"binaries"},
    {"toolchain"},
    {"tools"},
    {"workers"},
    {"cache"},
    {"pipeline"},
    {"host"},
    {"pynvjitlink", "cli", "__init__", "__main__"},
]
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["numba_lto", *module.parts][: -node.level] if node.level else []
            named = node.module.split(".") if node.module else []
            yield from ([*base, *named, alias.name] for alias in node.names)


def row(name):
    return next((index for index, names in enumerate(ROWS) if name in names), 0)


def test_only_host_imports_numba():
    def uses_numba(module):
        return any(name[0] in ("numba", "numba_cuda", "llvmlite") for name in imports(module))

    assert {module.parts[0] for module in MODULES if uses_numba(module)} == {"host"}


@pytest.mark.parametrize("layer", sorted(set().union(*ROWS) - {"_startup"}))
def test_each_layer_imports_only_from_those_before_it(layer):
    modules = [module for module in MODULES if module.parts[0].removesuffix(".py") == layer]
    used = {name[1] for module in modules for name in imports(module) if name[0] == "numba_lto"}
    assert modules
    assert [name for name in used if row(name) > row(layer)] == []
