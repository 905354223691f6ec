"""The manual's examples run, and it has every public name and no broken link."""

import argparse
import inspect
import os
import re
import shutil
import sys
from importlib import resources
from pathlib import Path

import manual
import pytest
from support import ROOT, multiplies_by, posix_only, python

import numba_lto
from numba_lto import settings
from numba_lto.cli import main
from test_binary_generation import nvcc

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def section(text, title):
    return text.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def follow(text, folder, *, has_gpu=False):
    tools = [Path(sys.executable).parent, *([Path(nvcc.find()).parent] if nvcc.find() else [])]
    path = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"}
    environment["NVCC_APPEND_FLAGS"] = "-Wno-deprecated-gpu-targets"  # for CUDA 12
    return manual.follow(text, folder, environment, has_gpu=has_gpu)


@pytest.mark.slow
@pytest.mark.nvcc
@posix_only
@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_tutorial(tmp_path, has_gpu):
    text = page("docs/tutorial.md")
    skipped = 0 if has_gpu else text.count("```console gpu")
    assert follow(text, tmp_path, has_gpu=has_gpu) == text.count("\n$ ") - skipped


@pytest.mark.slow
@posix_only
def test_the_recipes_for_a_wheel_and_for_ci(tmp_path, monkeypatch):
    server_class = pytest.importorskip("s3_server").S3Server
    pytest.importorskip("hatchling")
    text = page("docs/deployment.md")
    project, installed = tmp_path / "project", tmp_path / "installed"
    assert follow(section(text, "A wheel"), project) == 3
    assert f"numba-lto=={numba_lto.__version__}" in (project / "pyproject.toml").read_text()
    shutil.unpack_archive(next(project.glob("dist/*.whl")), installed, "zip")
    shutil.rmtree(project)
    monkeypatch.chdir(installed)
    code = """
        import mylib.kernels, numba_lto
        numba_lto.build(mylib.kernels.double, "void(float32[::1])", "sm_86")
        print(*numba_lto.stats().values())
    """
    assert python(code, NUMBA_LTO_STRICT_BUNDLES="1") == "0 0 0 0"
    with server_class() as server:
        secrets = {"TEAM_CACHE": f"s3://{server.new_bucket()}/kernels", "TEAM_SECRET": "secret"}
        for name, value in (secrets | server.client_environment()).items():
            monkeypatch.setenv(name, value)
        assert follow(section(text, "Continuous integration"), installed) == 3


@pytest.mark.gpu
@posix_only
def test_the_readmes_program(tmp_path):
    assert follow(page("README.md"), tmp_path, has_gpu=True) == 1


@pytest.mark.slow
def test_the_readmes_kernel_builds_without_a_gpu(tmp_path):
    follow(page("README.md").replace("x * x", "x * 111.f"), tmp_path)
    definitions = (tmp_path / "example.py").read_text().partition("\nvalues =")[0]
    code = f"""{definitions}
import numba_lto
print(numba_lto.build(kernel, "void(float32[::1])", "sm_90").cubin.hex())"""
    assert multiplies_by(bytes.fromhex(python(code, **{settings.SWITCH: "1"})), 111)


@posix_only
@pytest.mark.parametrize(
    "block", ["console\n$ echo 1\n2", "console\n$ false", "console timed\n$ echo 1 s\n1 h"]
)
def test_output_that_differs_from_the_page_is_noticed(tmp_path, block):
    with pytest.raises(AssertionError):
        follow(f"```{block}\n```\n", tmp_path)


def public_callables():
    for name in numba_lto.__all__:
        found = getattr(numba_lto, name)
        if not (isinstance(found, type) and issubclass(found, Exception)):
            yield name, found
    for cls in numba_lto.Header, numba_lto.Source:
        for name in vars(cls):
            if not name.startswith("_") and inspect.isroutine(method := getattr(cls, name)):
                yield name, method


def command_words():
    (commands,) = (a for a in main._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        yield f"numba-lto {name}"
        for action in parser._actions:
            if action.dest != "help":
                yield from (*action.option_strings, *(action.choices or ()))


def test_each_public_name_argument_and_command_is_in_the_reference():
    arguments = [n for _, found in public_callables() for n in inspect.signature(found).parameters]
    names = {*numba_lto.__all__, *dict(public_callables()), *arguments, *command_words()} - {"self"}
    code = " ".join(re.findall(r"`([^`\n]+)`", page("docs/api.md")))
    assert [name for name in names if not re.search(rf"(?<![\w-]){name}\b", code)] == []


def test_the_settings_page_has_each_variable_and_the_manual_has_no_other():
    assert {*re.findall(r"(?m)^\| `(NUMBA_LTO_\w+)`", page("docs/settings.md"))} == {
        *settings.VARIABLES
    }
    named = {name for path in PAGES for name in re.findall(r"NUMBA_LTO_[A-Z_]+", page(path))}
    assert named == {*settings.VARIABLES}


def test_help_is_enough():
    for name, found in public_callables():
        text = inspect.getdoc(found)
        assert "Example::" in text, name
        if "are those of `Source`" not in text:
            for argument in inspect.signature(found).parameters.keys() - {"self"}:
                assert f"\n    {argument}: " in text, (name, argument)
    assert resources.files(numba_lto).joinpath("py.typed").is_file()


def prose(path):
    return re.sub(r"(?ms)^```.*?^```$", "", page(path))


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_each_link_resolves(path):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", re.sub("`[^`]*`", "", prose(path))):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    assert path.name == "README.md" or f"]({path.relative_to(ROOT).as_posix()})" in page(
        "README.md"
    )
