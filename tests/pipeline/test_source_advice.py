"""Each test follows the fix that a source's error names, and the build then succeeds."""

import os
import re
import shlex
import subprocess

import pytest
from support import F_SOURCE, cubin, multiplies_by, source

import numba_lto
from numba_lto import Source
from test_binary_generation import nvcc

HOST_CODE = {
    "<vector>": "#include <vector>",
    "<sys/types.h>": "#include <sys/types.h>",
    "std::vector": "#include <cstddef>\nusing Floats = std::vector<float>;",
    "function that lacks __device__": "int main() { return 0; }",
    "host code in <thrust/|host header <iostream>": "#include <thrust/random.h>",
}


def message_for(linked):
    with pytest.raises(numba_lto.CompileError) as caught:
        cubin(linked)
    return caught.value.message


@pytest.mark.parametrize("cause", HOST_CODE)
def test_host_code_can_be_guarded(f_cu, cause):
    f_cu.write_text(f"{HOST_CODE[cause]}\n{F_SOURCE}")
    message = message_for(f_cu)
    assert (
        re.search(cause, message) and "host compiler" in message and "include_dirs" not in message
    )
    assert "nvcc -dc -dlto" in message and "`#ifndef __CUDACC_RTC__`" in message
    assert 'Source(..., compiler="nvcc")' in message
    f_cu.write_text(f"#ifndef __CUDACC_RTC__\n{HOST_CODE[cause]}\n#endif\n{F_SOURCE}")
    assert multiplies_by(cubin(f_cu), 111)


def test_host_code_builds_with_the_command_in_the_message(tmp_path):
    if (compiler := nvcc.find()) is None:
        pytest.skip("there is no nvcc as old as nvJitLink")
    folder = tmp_path / "my project"
    (folder / "inc").mkdir(parents=True)
    (folder / "inc/k.h").write_text("#include <unistd.h>\n#define K 37")
    (folder / "f.cu").write_text(source("(K * M)", prefix="#include <k.h>\n"))
    message = message_for(Source(folder / "f.cu", [folder / "inc"], {"M": "(1 + 2)"}, std=17))
    name, *arguments = shlex.split(message.rpartition("object file: ")[2])
    assert name == "nvcc"
    subprocess.run([os.fspath(compiler), *arguments], check=True)
    assert multiplies_by(cubin(arguments[-1]), 111)


@pytest.mark.parametrize("name", ["k.h", "io.h"])
def test_a_header_of_the_users_own_is_found_through_include_dirs(tmp_path, f_cu, name):
    (tmp_path / name).write_text("#define K 111")
    f_cu.write_text(source("K", prefix=f'#include "{name}"\n'))
    assert "include_dirs" in message_for(f_cu)
    assert multiplies_by(cubin(Source(f_cu, include_dirs=[tmp_path])), 111)


def test_an_option_that_nvrtc_does_not_know(f_cu):
    assert "Check its options: -DA --bogus" in message_for(Source(f_cu, options=["-DA", "--bogus"]))
    assert multiplies_by(cubin(Source(f_cu, options=["-DA"])), 111)


def test_a_forgotten_include_or_annotation(f_cu):
    uses = source("std::int32_t(111)", prefix="#include <cstddef>\n")
    for broken, fix, mended in [
        (uses, "#include is missing", "#include <cstdint>\n" + uses),
        (F_SOURCE.replace("__device__", ""), "lacks __device__. Add that", F_SOURCE),
    ]:
        f_cu.write_text(broken)
        assert fix in message_for(f_cu)
        f_cu.write_text(mended)
        assert multiplies_by(cubin(f_cu), 111)
