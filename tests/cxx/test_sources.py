"""Headers, encodings and options of CUDA C++ sources."""

import os
import warnings
from pathlib import Path

import pytest
from numba import config, cuda
from support import F_SOURCE, build, calls_f, cubin, link, multiplies_by, source

import numba_lto
from numba_lto import Source
from numba_lto.host.numba_cuda import targets

USES_K = source("K", prefix='#include "k.cuh"\n')
STANDARD_HEADERS = sorted(os.listdir(os.path.join(*numba_lto.__path__, "include")))


def compiles(text, **options):
    return multiplies_by(link(Source.from_string(text + F_SOURCE, **options), lto=True), 111)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_quoted_includes_resolve_beside_the_includer(tmp_path, f_cu, monkeypatch, workers):
    monkeypatch.setenv("NUMBA_LTO_WORKERS", workers)
    f_cu.write_text(source("K", prefix='#include "sub/a.h"\n'))
    (f_cu.parent / "sub").mkdir()
    (f_cu.parent / "sub" / "a.h").write_text('#include "k.cuh"')
    for folder, factor in (tmp_path, 5), (f_cu.parent, 7), (f_cu.parent / "sub", 111):
        (folder / "k.cuh").write_text(f"#define K {factor}")
    assert multiplies_by(cubin(f_cu), 111)


def test_the_current_directory_is_never_searched(tmp_path, f_cu):
    (tmp_path / "k.cuh").write_text("#define K 5")
    f_cu.write_text(USES_K)
    through_header = Source.from_string('#include "m.h"', headers={"m.h": USES_K})
    for linked in f_cu, cuda.CUSource(USES_K), through_header:
        with pytest.raises(numba_lto.CompileError, match=r"k\.cuh is not beside.*include_dirs"):
            cubin(linked)


def test_a_file_beside_the_source_does_not_shadow_an_angled_include(f_cu):
    f_cu.with_name("math.h").write_text("#error wrong header")
    f_cu.write_text("#include <math.h>\n" + F_SOURCE)
    assert multiplies_by(cubin(f_cu), 111)


def only_forwards(name):
    """Such a header stands alone if that of libcu++ does, which takes a second to parse."""
    text = Path(*numba_lto.__path__, "include", name).read_text()
    using = "namespace std { using namespace ::cuda::std; }"
    return text == f"#pragma once\n#include <cuda/std/{name}>\n{using}\n"


@pytest.mark.parametrize("forwards", [False, pytest.param(True, marks=pytest.mark.long)])
def test_each_standard_header_compiles_alone(forwards):
    names = [name for name in STANDARD_HEADERS if only_forwards(name) == forwards]
    assert names and [name for name in names if not compiles(f"#include <{name}>\n")] == []


@pytest.mark.parametrize("std", ["03", 11, 14, 17, 20])
def test_the_c_headers_under_every_standard(std):
    names = [name for name in STANDARD_HEADERS if name.endswith(".h")]
    names += [f"c{name[:-2]}" for name in names if name != "stdbool.h"]
    facts = """sizeof(int64_t) == 8 && sizeof(std::uint_least16_t) == 2 && (int8_t) -1 < 0
        && INT32_MIN == -2147483647 - 1 && UINT64_C(1) << 63 > INT64_MAX && UINT8_MAX == 255
        && SIZE_MAX == (size_t) -1 && ULONG_MAX == (unsigned long) -1 && FLT_MANT_DIG == 24
        && (CHAR_MIN < 0) == ((char) -1 < 0) && offsetof(float2, y) == 4"""
    text = "".join(f"#include <{name}>\n" for name in names)
    text += f"""typedef char holds[{facts} ? 1 : -1];
        __device__ double limits[] = {{INFINITY, NAN, HUGE_VALF, DBL_MAX, M_PI}};
        __device__ float uses(float x) {{ return std::sqrt(x) + std::isnan(x + HUGE_VAL); }}
    """
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert compiles(text, std=std)


def test_an_unused_math_header_adds_nothing():
    with_headers = cuda.CUSource("#include <math.h>\n#include <cmath>\n" + F_SOURCE)
    assert len(cubin(with_headers, lto=False)) == len(cubin(cuda.CUSource(F_SOURCE), lto=False))


def test_libcudacxx_redefines_our_macros_silently_and_the_user_does_not():
    with pytest.warns(UserWarning, match="redefinition") as caught:
        compiles("#include <math.h>\n#include <cuda/std/cmath>\n#define M_PI 3\n")
    assert '"M_PI"' in str(caught[0].message) and '"NAN"' not in str(caught[0].message)


def test_standard_and_toolkit_headers_together():
    toolkit = ["cub/block/block_reduce.cuh", "curand_kernel.h", "cooperative_groups.h", "mma.h"]
    toolkit += ["cuda_fp16.h", "cuda_bf16.h", "cuda.h", "cuda_runtime.h"]
    includes = "".join(f"#include <{name}>\n" for name in STANDARD_HEADERS + toolkit)
    assert compiles(f"""{includes}
        struct S {{ int a; float b; }};
        static_assert(offsetof(S, b) == 4 && std::is_same_v<std::int32_t, int32_t>);
        static_assert(SIZE_MAX == UINT64_MAX && INT_MAX == std::numeric_limits<int>::max());
        static_assert(FLT_MAX == std::numeric_limits<float>::max());
        static_assert(FLT_MIN == std::numeric_limits<float>::min());
        static_assert(DBL_EPSILON == std::numeric_limits<double>::epsilon());
        __device__ float uses(float x) {{
          std::array<std::uint8_t, 2> a{{1, 2}};
          auto [p, q] = std::make_tuple(1, 2.f);
          assert(x > 0);
          printf("%" PRId32, p);
          std::memcpy(&x, &p, sizeof x);
          return std::clamp(std::sqrt(x), 1.f, q) + std::abs(std::complex<float>(x, M_PI)) + a[0]
                 + std::isnan(x + NAN + INFINITY) + std::min(x, std::move(q));
        }}
    """)


def test_a_missing_toolkit_header_names_its_package(monkeypatch):
    libdevice, folders = targets.TOOLKIT.files()
    monkeypatch.setattr(targets.TOOLKIT, "files", lambda: (libdevice, folders[:1]))
    with pytest.raises(numba_lto.CompileError, match=r'pip install "nvidia-curand|libcurand-dev'):
        compiles("#include <curand_kernel.h>\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_give_the_same_code(tmp_path, f_cu, encoding):
    text = f'// café\n{USES_K}__device__ char name[] = "café";\n'
    f_cu.write_text(text, encoding="utf-8")
    f_cu.with_name("k.cuh").write_text("#pragma once\n#define K 111")
    odd = tmp_path / "my projèct" / "F.CU"
    odd.parent.mkdir()
    odd.write_text(text, encoding=encoding, newline="\r\n")
    header = odd.with_name("k.cuh")
    header.write_text("#pragma once\n// é\n#define K 111", encoding=encoding, newline="\r\n")
    assert cubin(odd, lto=False) == cubin(f_cu, lto=False)
    header.write_text("#define K 222", encoding=encoding)
    assert multiplies_by(cubin(odd, lto=False), 222)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_ptx_with_non_ascii_comments(binaries, tmp_path, encoding):
    (tmp_path / "odd.ptx").write_text(
        "// café\n" + binaries["f.ptx"].read_text(), encoding=encoding
    )
    assert link("odd.ptx") == link(binaries["f.ptx"])


def test_errors_show_the_real_path_and_line(f_cu):
    f_cu.write_text('\n#include "k.cuh"\nfirst oops;\n')
    f_cu.with_name("k.cuh").write_text("\n\n\nsecond oops;")
    with pytest.raises(numba_lto.CompileError) as caught:
        cubin("project/f.cu")
    assert f"{f_cu}(3): error" in caught.value.log
    assert f"{f_cu.with_name('k.cuh')}(4): error" in caught.value.log
    assert "numba_lto" not in caught.value.log.replace(str(f_cu.parent), "")


def test_a_warning_appears_once_for_a_source(f_cu):
    f_cu.write_text(F_SOURCE + "__device__ void g() { int unused_once; }")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        logs = [build(calls_f(f_cu, max_registers=limit)).log for limit in (32, 40)]
    assert [f"{f_cu}(2): warning" in str(warning.message) for warning in caught] == [True]
    assert all("unused_once" in log for log in logs)


def test_options_apply_and_enter_the_key(tmp_path, f_cu):
    f_cu.write_text(source("K * M", prefix="#include <k.h>\n"))
    for factor in 3, 5:
        (tmp_path / str(factor)).mkdir()
        (tmp_path / str(factor) / "k.h").write_text(f"#define K {factor}")
    assert multiplies_by(cubin(Source(f_cu, include_dirs=["3"], defines={"M": True})), 3)
    assert multiplies_by(cubin(Source(f_cu, include_dirs="5", defines={"M": True})), 5)
    assert multiplies_by(cubin(Source(f_cu, options=["-I", "5", "-DM=-1"])), -5)
    assert multiplies_by(cubin(Source(f_cu, include_dirs=["3"], defines={"M": None})), 3)


def test_language_options():
    concept = "template <class T> concept Any = true;\n"
    assert compiles(concept, std="c++20") and compiles(concept, std=20)
    with pytest.raises(numba_lto.CompileError):
        compiles(concept, std="c++17")
    assert compiles("__device__ __int128 wide;\n", options=["--device-int128"])


def test_headers_in_memory():
    for factor in 111, 222:
        headers = {"lib/a.h": '#include "b.h"', "lib/b.h": f"#define K {factor}"}
        linked = Source.from_string(source("K", prefix="#include <lib/a.h>\n"), headers=headers)
        assert multiplies_by(cubin(linked), factor)
    forced = Source.from_string(source("K"), headers=headers, options=["--pre-include=lib/a.h"])
    assert multiplies_by(cubin(forced), 222)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"defines": ["A=1"]}, "defines must be a mapping"),
        ({"defines": {"A B": 1}}, "'A B' in defines"),
        ({"std": "c++99"}, "c\\+\\+99"),
        ({"fastmath": "yes"}, "fastmath"),
        ({"include_dirs": [3]}, "include_dirs"),
        ({"options": ["-arch=sm_80"]}, "-arch=sm_80"),
        ({"options": ["--bogus"]}, "--bogus"),
    ],
)
def test_a_bad_option_is_named(f_cu, options, named):
    with pytest.raises(numba_lto.Error, match=f"(?s)f.cu.*{named}"):
        cubin(Source(f_cu, **options))


def test_a_source_goes_where_a_cusource_goes():
    linked = Source.from_string(source("K"), defines={"K": 222})
    f = cuda.declare_device("f", "float32(float32)", link=linked)
    codes, _ = cuda.compile_all(lambda x: f(x), "float32(float32)", cc=(9, 0), output="ptx")
    assert b"0f435E0000" in codes[1].code
    numba_lto.disable()
    with pytest.raises(numba_lto.Error, match="would be ignored"):
        cuda.compile_all(lambda x: f(x), "float32(float32)", cc=(9, 0))


def test_extra_search_paths_are_read_at_compile_time(tmp_path, monkeypatch):
    kernel = calls_f(cuda.CUSource(USES_K), cache=True)
    for factor in 111, 222:
        (tmp_path / str(factor)).mkdir()
        (tmp_path / str(factor) / "k.cuh").write_text(f"#define K {factor}")
        monkeypatch.setattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", f"none{os.pathsep}{factor}")
        assert multiplies_by(build(kernel).cubin, factor)


@pytest.mark.parametrize("system_release", [13000, 12090])
def test_a_system_toolkit_of_the_same_release_completes_a_wheel(
    tmp_path, monkeypatch, system_release
):
    from numba_lto.toolkit import headers

    for name, release in ("wheel", 13000), ("system", system_release):
        (tmp_path / name / "include").mkdir(parents=True)
        (tmp_path / name / "include/cuda_runtime_api.h").write_text(
            f"#define CUDART_VERSION {release}"
        )
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "system"))
    found = headers._system_toolkit(str(tmp_path / "wheel" / "include"))
    assert (found == str(tmp_path / "system" / "include")) == (system_release == 13000)
