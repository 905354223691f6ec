"""Seeded edits to each way of reaching a header. The cache must never change a cubin."""

import os
import random
import shutil

import pytest
from numba import config
from support import F_SOURCE, QUICK_NVCC, forget, link, posix_only

from numba_lto import Source
from numba_lto.cxx import manifest

# Each way to reach a header gives one element of `values`.
MAIN = """
#define QUOTED "macro.h"
#define STRING(x) #x
#define PASTED(x) STRING(pasted/x.h)
__device__ int values[] = {
#include "beside.h"
#include <searched.h>
#include "shadowed.h"
#include "lib/outer.h"
#include "linked.h"
#if 0
#include "v0/lib.h"
#endif
#include "current/lib.h"
#include "deep/../parent.h"
#include "once.h"
#include "twice.h"
#include <chain.h>
#include "memory.h"
#include ABSOLUTE
#if __has_include("optional.h")
1,
#endif
#if __has_include(<optional.h>)
2,
#endif
#ifdef COMPUTED
#include QUOTED
#include PASTED(name)
#endif
FORCED};
#include <cassert>
"""
SEARCHED = ["searched.h", "shadowed.h", "inner.h", "macro.h", "pasted/name.h", "disk.h", "chain.h"]


class Project:
    def __init__(self, root, seed, monkeypatch, compiler):
        self.compiler = compiler
        self.top, self.root, self.monkeypatch = root, root / "0", monkeypatch
        self.random = random.Random(seed)
        self.folders = ["a", "b"]
        self.count = 0
        self.forced = "forced0.h"
        self.in_memory = 0
        self.is_literal = seed % 2 == 0
        main = MAIN.replace("#include ABSOLUTE", f'#include "{root}/absolute.h"')
        if self.is_literal:  # or the checks for computed includes would hide gaps in the others
            main = main[: main.index("#ifdef COMPUTED")] + main[main.index("FORCED") :]
        else:
            main = f'#define COMPUTED\n#define ABSOLUTE "{self.root}/src/macro.h"\n{MAIN}'
        self.main = main + F_SOURCE
        self.values = ["src/beside.h", "src/parent.h", "src/macro.h", "src/v0/parent.h"]
        self.values += ["src/v1/parent.h", "src/v0/detail.h", "src/v1/detail.h", "../absolute.h"]
        self.values += [f"{folder}/{name}" for folder in ("x0", "x1") for name in SEARCHED]
        self.values += ["src/target0.h", "src/target1.h"]
        for name in self.values:
            self.write(name)
        for version in "01":
            self.write(f"src/v{version}/lib.h", '#include "detail.h"')
            self.write(f"src/v{version}/sub/empty.h", "")
            for folder in "x0", "x1":
                self.write(f"{folder}/forced{version}.h", f"#define FORCED 1{version}")
        self.write("src/lib/outer.h", '#include "inner.h"')
        self.write("src/once.h", "#pragma once\n7,")
        self.write("a/chain.h", "#include_next <chain.h>")
        self.write("b/empty.h", "")
        for name, target in [
            ("linked.h", "target0.h"),
            ("current", "v0"),
            ("deep", "v0/sub"),
            ("twice.h", "once.h"),
            ("../x", "x0"),
        ]:
            (self.root / "src" / name).symlink_to(target)
        self.extra = "x"
        shutil.copytree(self.root, root / "other", symlinks=True)
        (root / "other/b/searched.h").write_text("-1,")
        self.directory = self.root

    def write(self, name, text=None, encoding="utf-8"):
        self.count += 1
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{self.count:4},\n" if text is None else text + "\n", encoding=encoding)

    def toggle(self, *names, text=None):
        name = self.random.choice(names)
        if (self.root / name).exists():
            (self.root / name).unlink()
        else:
            self.write(name, text)

    def retarget(self, name, one, other):
        path = self.root / name
        target = other if os.readlink(path) == one else one
        path.unlink()
        path.symlink_to(target)

    def cubin(self, cache):
        self.monkeypatch.setenv("NUMBA_LTO_CACHE", cache)
        self.monkeypatch.chdir(self.directory)
        self.monkeypatch.setattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", self.extra)
        forget()
        linked = Source.from_string(
            self.main,
            name=str(self.root / "src/f.cu"),
            headers={"memory.h": f'{self.in_memory},\n#include "disk.h"'},
            include_dirs=self.folders,
            options=[f"--pre-include={self.forced}", *QUICK_NVCC * (self.compiler == "nvcc")],
            compiler=self.compiler,
        )
        return link(linked, lto=False)

    def edit_a_header_beside_the_source(self):
        self.write("src/beside.h")

    def edit_any_header(self):
        self.write(self.random.choice(self.values))

    def edit_and_keep_size_and_time(self):
        before = (self.root / "src/beside.h").stat()
        self.write("src/beside.h")
        os.utime(self.root / "src/beside.h", ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_by_absolute_path(self):
        self.write("../absolute.h"), self.write("../0/src/macro.h")

    def save_in_another_encoding(self):
        encodings = ["utf-16", "utf-8-sig"] if self.compiler == "nvrtc" else ["utf-8-sig"]
        self.write(f"{self.extra}/inner.h", encoding=self.random.choice(encodings))

    def edit_a_header_in_memory(self):
        self.in_memory += 1

    def shadow_from_include_dirs(self):
        self.toggle("a/searched.h", "b/searched.h", "a/disk.h")

    def shadow_beside_the_source(self):
        self.toggle("src/shadowed.h")

    def shadow_beside_a_header(self):
        self.toggle("src/lib/inner.h")

    def shadow_the_next_header(self):
        self.toggle("b/chain.h")

    def shadow_what_a_macro_names(self):
        self.toggle("src/pasted/name.h", "a/pasted/name.h")

    def shadow_a_header_of_the_toolkit(self):
        self.toggle("a/assert.h", text="__device__ int shadowed = 1;")

    def shadow_the_pre_include(self):
        self.toggle(f"src/{self.forced}", text="#define FORCED 5")

    def change_the_pre_include(self):
        self.forced = "forced1.h" if self.forced == "forced0.h" else "forced0.h"

    def answer_a_quoted_probe(self):
        self.toggle("src/optional.h")

    def answer_an_angled_probe(self):
        self.toggle("b/optional.h")

    def reorder_include_dirs(self):
        self.write("a/searched.h"), self.write("b/searched.h")
        self.cubin("on")
        self.folders.reverse()

    def retarget_a_file(self):
        self.retarget("src/linked.h", "target0.h", "target1.h")

    def retarget_a_folder(self):
        self.retarget("src/current", "v0", "v1")

    def retarget_what_dots_leave(self):
        self.retarget("src/deep", "v0/sub", "v1/sub")

    def retarget_a_search_folder(self):
        self.retarget("x", "x0", "x1")

    def swap_a_link_and_a_copy(self):
        once, twice = self.root / "src/once.h", self.root / "src/twice.h"
        was_link = twice.samefile(once)
        twice.unlink()
        (shutil.copy if was_link else self.random.choice([os.link, os.symlink]))(once, twice)

    def change_the_extra_search_path(self):
        self.extra = "x1" if self.extra == "x" else "x"

    def change_the_working_directory(self):
        self.directory = self.root if self.directory != self.root else self.top / "other"

    def set_variables_that_only_a_host_compiler_reads(self):
        self.write("variable/optional.h")
        for variable in "CPATH", "CPLUS_INCLUDE_PATH", "INCLUDE":
            self.monkeypatch.setenv(variable, str(self.root / "variable"))

    def move_the_project(self):
        moved = self.top / f"moved{self.count}"
        self.directory = self.root = shutil.copytree(self.root, moved, symlinks=True)
        self.cubin("on")
        self.edit_by_absolute_path() if self.is_literal else self.write("../0/src/macro.h")


NAMES = list(vars(Project))
EDITS = NAMES[NAMES.index("edit_a_header_beside_the_source") : NAMES.index("move_the_project") + 1]


SEEDS = int(os.environ.get("HEADER_EDIT_SEEDS", 0))


@posix_only
@pytest.mark.parametrize("seed", range(SEEDS or 2))
@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=pytest.mark.nvcc)])
def test_the_cache_never_changes_a_cubin(tmp_path, monkeypatch, runs, seed, compiler):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", "0")
    monkeypatch.setattr(manifest, "_CLOCK_LAG_NS", 0)  # or a fresh header would not be stored
    project = Project(tmp_path / "projects", seed, monkeypatch, compiler)
    cubins = {project.cubin("on")}
    count = len(EDITS) if SEEDS or compiler == "nvrtc" else 4  # nvcc is slow
    for edit in project.random.sample(EDITS, count):
        getattr(project, edit)()
        cached = project.cubin("on")
        assert cached == project.cubin("off"), edit
        runs()
        assert project.cubin("on") == cached and runs() == {}, edit
        cubins.add(cached)
    assert len(cubins) > count / 2
