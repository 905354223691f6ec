import collections
import enum
import logging
import math
import types as python_types
import warnings

import numpy as np
import pytest
from numba import cuda, float32, types
from numba.core.errors import NumbaExperimentalFeatureWarning
from numba.cuda.core import errors
from numba.cuda.extending import intrinsic, register_jitable
from numba.cuda.np.numpy_support import from_dtype
from support import F_SOURCE, build, calls_f, multiplies_by, python, source, with_preamble

from numba_lto.host.numba_cuda.proof_rules import RULES
from numba_lto.proof.fingerprint import Fingerprint
from numba_lto.proof.walk import Walk

FACTOR = 111
MANY = tuple(range(33))
namespace = python_types.ModuleType("namespace")
namespace.factor = 111


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "numba_lto")
    return lambda: caplog.messages[-1]


def test_a_warm_start_runs_and_loads_nothing(f_cu, tmp_path):
    (tmp_path / "program.py").write_text(
        with_preamble("""
        import numpy as np, psutil
        from numba.cuda.types import float16
        cuda.config.CUDA_ENABLE_NRT = True
        g = cuda.declare_device("f", "float32(float32)", link="project/f.cu")
        def declared(a):
            a[0] = g(a[1]) * 2
        def halves(a):
            a[0] = float16(a[1]) / float16(a[2])
        def allocates(a):
            a[0] = np.ones(int(a[1])).sum() + a.reshape((2, 2))[1, 1]
        def syncs(a):
            cuda.cg.this_grid().sync()
        for function in declared, halves, allocates, syncs:
            build(cuda.jit(function))
        build(calls_f("project/f.cu"))
        loaded = "numba.cuda.cudaimpl" in sys.modules or "numba.cuda.np.arrayobj" in sys.modules
        print(*numba_lto.stats().values(), loaded, bool(psutil.Process().children()))
    """)
    )
    assert python("import program").startswith("5 ")
    assert python("import program", PYTHONHASHSEED="7") == "0 0 0 0 False False"
    program = tmp_path / "program.py"
    program.write_text(program.read_text().replace("a[0] = g(a[1]) * 2", "b = 3\n    a[0] = g(b)"))
    assert python("import program").startswith("1 2 0 1 ")  # NVVM also probes for NRT calls


def test_a_changed_global_is_named(monkeypatch, said):
    def kernel(a):
        a[0] *= float32(FACTOR)

    build(cuda.jit(kernel))
    monkeypatch.setitem(globals(), "FACTOR", 222)
    assert multiplies_by(build(cuda.jit(kernel)).cubin, 222)
    assert "frontend: FACTOR in " in said()


def test_a_callee_with_frozen_globals_is_never_stored_under_the_new_ones(monkeypatch, said):
    def make():
        scale = cuda.jit(device=True)(lambda x: x * float32(FACTOR))

        def kernel(a):
            a[0] = scale(a[1])

        return cuda.jit(kernel), cuda.jit(kernel)

    first, second = make()
    build(first)
    monkeypatch.setitem(globals(), "FACTOR", 222)
    assert multiplies_by(build(second).cubin, 111)  # as in Numba
    assert "was compiled before a value that it uses changed" in said()
    assert multiplies_by(build(make()[1]).cubin, 222)


@pytest.mark.parametrize("kind", ["device function", "extension"])
def test_kernels_that_meet_declarations_in_another_order_all_hit(runs, kind):
    def program():
        f, g = (
            cuda.declare_device(name, "float32(float32)", link=cuda.CUSource(source(name=name)))
            for name in "fg"
        )
        decorate = register_jitable if kind == "extension" else cuda.jit(device=True)
        shared = decorate(lambda x: f(x))

        def alone(a):
            a[0] = shared(a[1])

        def after_another(a):
            a[0] = shared(g(a[1]))

        return [build(cuda.jit(kernel)).cubin for kernel in (alone, after_another)]

    compiled = program()
    runs()
    assert program() == compiled and runs() == {}


@pytest.mark.parametrize(
    "make",
    [
        lambda name: cuda.declare_device(name, "float32(float32)"),
        lambda name: type(name, (), {}),
        lambda name: enum.Enum(name, "ONLY").ONLY,
    ],
    ids=["declarations", "classes", "enums"],
)
def test_a_set_of_objects_has_one_description_wherever_they_lie(make):
    def described(names):
        walk = Walk(RULES)
        walk.add("a set", {make(name) for name in names}, is_extension=True)
        return walk.parts

    assert described("abcdefgh") == described("hgfedcba") != described("abcdefgi")


def prints_too_much(a):
    print(*MANY)


def test_a_hit_repeats_the_front_ends_warnings_even_if_they_were_ignored(runs):
    with warnings.catch_warnings(action="ignore"):
        build(cuda.jit(prints_too_much))
    runs()
    with pytest.warns(errors.NumbaWarning, match="more than 32 items") as caught:
        build(cuda.jit(prints_too_much))
    assert runs() == {}
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", module=r"numba\.cuda\.printimpl")
        build(cuda.jit(prints_too_much))


def test_a_hit_repeats_the_warnings_of_a_callee_that_was_compiled_earlier(runs):
    callee = cuda.jit(device=True)(prints_too_much)

    def kernel(a):
        callee(a)

    with pytest.warns(errors.NumbaWarning):
        build(cuda.jit(kernel))
    build(cuda.jit(kernel))
    runs()
    with pytest.warns(errors.NumbaWarning, match="more than 32 items"):
        build(cuda.jit(kernel))
    assert runs() == {}


def test_a_hit_repeats_a_warning_of_type_inference_once(runs):
    narrow, wide = (from_dtype(np.dtype([(name, "f4") for name in names])) for names in ("x", "xy"))
    signatures = [float32(record, types.float64) for record in (narrow, wide)]
    first = cuda.jit(signatures, device=True)(lambda record, unused: record.x)

    def kernel(records):
        records[0].y = first(records[1], float32(0))

    for expected_runs in True, False:
        runs()
        with pytest.warns(NumbaExperimentalFeatureWarning, match="subtype") as caught:
            build(cuda.jit(kernel), (wide[::1],))
        assert bool(runs()) == expected_runs
    assert len(caught) == 1


def test_a_warning_never_names_the_address_of_an_earlier_function():
    functions = [eval("lambda a: None", {}) for _ in range(2)]
    for function in functions:
        with pytest.warns(errors.NumbaDebugInfoWarning, match=repr(function)):
            build(cuda.jit(lineinfo=True)(function))


def passes_a_module(a):
    alias = namespace
    a[0] = alias.factor


def test_what_cannot_be_proven_falls_back_and_says_where(runs, said):
    for _ in range(2):
        runs()
        build(cuda.jit(passes_a_module))
    assert runs() == {"frontend": 1}
    place = f"{__file__}:{passes_a_module.__code__.co_firstlineno + 1}"
    assert f"a module used as a value ({place}). Write out module.name" in said()


@pytest.mark.parametrize("names", ["globals()", "{}"])
def test_foreign_registrations_are_noticed(names):
    code = with_preamble(f"""
        import math
        from numba.cuda.cudaimpl import lower
        def kernel(a):
            a[0] = math.sin(a[1])
        before = build(cuda.jit(kernel)).cubin
        from numba.cuda import mathimpl, types
        from numba.cuda.descriptor import cuda_target
        cuda_target.target_context._defns.pop(math.sin)
        first = eval("lambda context, builder, signature, arguments: arguments[0]", {names})
        lower(math.sin, types.float32)(first)
        print(build(cuda.jit(kernel)).cubin != before)
    """)
    assert python(code) == "True"


def test_code_linked_during_lowering_is_read_afterwards(runs):
    """As Numbast and nvshmem4py do with a growing stream, and nvmath-python with LTO-IR."""
    import io

    stream = io.StringIO()
    shim = cuda.CUSource(stream)
    f = cuda.declare_device("f", "float32(float32)")

    @intrinsic
    def grow(context):
        def lower(context, builder, signature, arguments):
            context.active_code_library.add_linking_file(shim)
            stream.seek(0)
            stream.write(F_SOURCE.replace("111", str(factor)))
            return context.get_dummy_value()

        return types.none(), lower

    def kernel(a):
        grow()
        a[0] = f(a[1])

    for factor in 111, 222:
        assert multiplies_by(build(cuda.jit(link=[shim])(kernel)).cubin, factor)


def test_options_types_and_targets_each_have_their_own_entry(f_cu, runs):
    variants = [
        ({}, "void(f4[::1])", "sm_90"),
        ({}, "void(f4[:])", "sm_90"),
        ({}, "void(f4[::1])", "sm_80"),
        ({"fastmath": True}, "void(f4[::1])", "sm_90"),
        ({"launch_bounds": 64}, "void(f4[::1])", "sm_90"),
        ({"debug": True, "opt": False}, "void(f4[::1])", "sm_90"),
    ]

    def cubins():
        return [build(calls_f(f_cu, **o), s, arch).cubin for o, s, arch in variants]

    first = cubins()
    runs()
    assert cubins() == first and len(set(first)) == len(variants)
    assert runs() == {}


def test_values_that_look_alike_are_told_apart():
    xy, yx = (collections.namedtuple("P", fields) for fields in ("x y", "y x"))
    grid = np.arange(4.0).reshape(2, 2)
    alike = [
        *(1, 1.0, True, 1 + 0j, "1", b"1", (1,), np.int32(1), np.int64(1), np.array(1), 0.0, -0.0),
        *(math.nan, -math.nan, xy(1, 1), yx(1, 1), (1, 1), ("a,b",), ("a", "b")),
        *(grid, grid.ravel(), np.asfortranarray(grid), grid.view(np.int64)),
        *(types.NamedUniTuple(float32, 2, cls) for cls in (xy, yx)),
        *(float32[:], float32[::1], float32[::1].copy(readonly=True), np.dtype("f4"), float32),
        *(np.dtype([("a", "i1"), ("b", "i4")], align=aligned) for aligned in (False, True)),
        *(cuda.fp16.hadd, cuda.fp16.hsub, cuda.float32x2, cuda.float32x4, np.sin, math.sin),
    ]
    kernel = cuda.jit(lambda a: None)
    texts = [Fingerprint(RULES, kernel, (value,)).summary[0] for value in alike]
    assert len(set(texts)) == len(alike)


def test_a_namedtuple_whose_type_the_user_decides():
    from numba.cuda.typing.typeof import typeof_impl

    Point = collections.namedtuple("Point", "x")
    point = Point(0.1)

    def kernel(a):
        a[0] = point.x

    before = build(cuda.jit(kernel), "void(f8[::1])").cubin
    typeof_impl.register(Point, lambda value, context: types.NamedUniTuple(float32, 1, Point))
    assert build(cuda.jit(kernel), "void(f8[::1])").cubin != before


def test_functions_made_by_exec_belong_to_no_module(runs):
    def made():
        names = {"float32": float32}
        exec("def scale(x): return x * float32(111)\ndef kernel(a): a[0] = scale(a[1])", names)
        names["scale"] = cuda.jit(device=True)(names["scale"])
        assert names["kernel"].__module__ is None
        return cuda.jit(names["kernel"])

    assert multiplies_by(build(made()).cubin, 111)
    runs()
    build(made())
    assert runs() == {}


def test_templates_are_not_compared_with_each_of_numbas_types(f_cu):
    # An abstract class remembers each class that it has refused, and so does each subclass.
    program = """
        import abc
        build(calls_f("project/f.cu"))
        print(len(abc._get_dump(cuda.types.Boolean)[2]))
    """
    assert int(python(with_preamble(program))) < 500
