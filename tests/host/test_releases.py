"""The check that a host is the one that the hooks were written for."""

import ast
import functools
import re
import sys
import tomllib
from types import ModuleType

import pytest
from support import ROOT

from numba_lto.host.mlir import hooks as mlir_hooks
from numba_lto.host.numba_cuda import hooks as numba_cuda_hooks
from numba_lto.host.patching import Patches, Reliance, When

both_hosts = pytest.mark.parametrize(
    "hooks", [numba_cuda_hooks, mlir_hooks], ids=["numba_cuda", "mlir"]
)


@pytest.fixture
def host(monkeypatch):
    class Dispatcher:
        def __init__(self):
            self._cache = {"_output": None}

        def compile(self, args):
            pass

    module = ModuleType("some_host")
    module.Dispatcher, module._lock = Dispatcher, object()
    monkeypatch.setitem(sys.modules, "some_host", module)
    monkeypatch.setitem(sys.modules, "some_host._native", ModuleType("some_host._native"))
    return module


def obstacle(version="1.2.0"):
    private = {":Dispatcher": "_cache _output", "some_host": "_lock", "._native": ""}
    hooks = {When.ON: {":Dispatcher.compile(self, args)": ""}}
    needs = Reliance("some-host", "1.1.9", "1.3", [], private)
    return Patches("some_host", "", hooks, needs).obstacle(version)


@pytest.mark.parametrize(
    "changed",
    [
        lambda self, args, added=None: None,
        lambda self, other, args: None,
        lambda self, *args: None,
        lambda self, *, args: None,
        lambda *args, **kwargs: None,
        lambda self: None,
        None,
    ],
)
def test_any_other_parameters_are_named(host, changed):
    assert obstacle() is None
    host.Dispatcher.compile = changed
    assert obstacle().startswith("some_host.Dispatcher.compile in some-host 1.2.0 is not as")


def test_another_librarys_wrappers_are_accepted(host):
    for name in "__init__", "compile":
        wraps = functools.wraps(getattr(host.Dispatcher, name))
        setattr(host.Dispatcher, name, wraps(lambda *args, **kwargs: None))
    assert obstacle() is None


def test_a_missing_private_name_is_named(host):
    del sys.modules["some_host._native"]
    assert obstacle().startswith("some_host._native in")
    del host._lock
    assert obstacle().startswith("some_host._lock in")
    host.Dispatcher.__init__ = lambda self: self._cache
    assert obstacle().startswith("some_host.Dispatcher._output in")
    host.Dispatcher.__init__ = lambda self: None
    assert obstacle().startswith("some_host.Dispatcher._cache in")


def test_the_ends_of_a_range(host):
    versions = ["", "1.1.8", "1.1.9", "1.1.10", "1.2.99.post1", "1.3.0rc1", "1.3.0", "1.10.0"]
    assert [v for v in versions if obstacle(v) is None] == ["1.1.9", "1.1.10", "1.2.99.post1"]
    assert obstacle("2.0").endswith('pip install "some-host>=1.1.9,<1.3"')


@both_hosts
def test_pyproject_has_the_declared_range(hooks):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["mlir"]
    assert hooks.NEEDS.requirement in declared


def nodes(folder):
    for path in folder.rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_bytes()))


@functools.cache
def own_names():
    """Return the names that numba_lto defines itself, and those of the standard library."""
    names = {"_asdict", "_fields", "_make", "_replace", "_getframe", "_get_dump", "_initializing"}
    names |= {"_is_owned", "_acquire_restore", "_release_save"}  # of threading.RLock
    names |= {"_clear_cache", "_lru_cache_wrapper", "_value_"}  # of functools and enum
    for node in nodes(ROOT / "numba_lto"):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                names.add(node.attr)
    return names


def used_names(node):
    """Yield what the node reads of another object, also where a string names that."""
    if isinstance(node, ast.Attribute):
        yield node.attr
    elif isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("numba"):
        yield from [*node.module.split("."), *(alias.name for alias in node.names)]
    elif isinstance(node, ast.Call | ast.Subscript):
        found = re.fullmatch(
            r"(?:(?:get|has)attr\(.*?, |vars\(\w+\)(?:\[|\.get\())'(\w+)'.*", ast.unparse(node)
        )
        yield from found.groups() if found else ()


def checked_names(*hosts):
    tables = [(hooks.PATCHES.functions(), hooks.NEEDS.private_names) for hooks in hosts]
    return set(re.findall(r"\w+", repr(tables)))


@pytest.mark.parametrize(
    ("folders", "hosts"),
    [
        (["host/numba_cuda"], [numba_cuda_hooks]),
        (["host/mlir"], [mlir_hooks]),
        (["host/numba_core", "host/travel", "header", "proof"], [numba_cuda_hooks, mlir_hooks]),
    ],
    ids=["numba_cuda", "mlir", "both_hosts"],
)
def test_each_private_name_of_a_host_that_is_used_is_checked(folders, hosts):
    found = (node for folder in folders for node in nodes(ROOT / "numba_lto" / folder))
    used = {name for node in found for name in used_names(node)}
    private = {name for name in used if re.match(r"_(?!_|numba_lto)", name)}
    assert private and private - checked_names(*hosts) - own_names() == set()
