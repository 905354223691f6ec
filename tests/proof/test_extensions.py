"""Extensions that a kernel does not use, keys that vouch for them, and what a hit freezes."""

import abc
import logging
import operator
import os
import time
import types as python_types
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, float32, types
from numba.cuda import extending
from support import build, command, multiplies_by, python, source, with_preamble

import numba_lto
from numba_lto.host.numba_cuda.proof_rules import RULES
from numba_lto.proof import guards
from numba_lto.proof.fingerprint import Fingerprint
from numba_lto.proof.values import Unprovable

FACTOR = 111
TABLE = np.array([111], np.float32)
settings = python_types.ModuleType("settings")
settings.factor = 111


class Tile(types.Type):
    pass


def is_tile(kind):
    if not isinstance(kind, Tile):
        return False
    return time.time() > 0


def raises(tile, index):
    if not isinstance(tile, Tile):
        raise TypeError(f"{tile} is no tile")
    return time.time


def finds_a_side(self, args, kws):
    left, right = None, None
    for arg in args:
        if isinstance(arg, Tile):
            left = arg
    return time.time() if left is not None or right is not None else None


def counts_on_a_second_round(self, args, kws):
    last = None
    for _ in args:
        if last is not None:
            return time.time()
        last = True


def with_any(cls):
    return lambda self, args, kws: time.time() if any(isinstance(a, cls) for a in args) else None


class Anything:
    def __eq__(self, other):
        return True


class Hooked(abc.ABC):  # noqa: B024
    @classmethod
    def __subclasshook__(cls, other):
        return True


TILE, ANYTHING = Tile("tile"), Anything()


def by_default(kind=TILE):
    return kind is TILE


def by_position(*kinds):
    return kinds[0] is TILE


def sets_in_a_generator(self, args, kws):
    last = None
    any(isinstance(last := each, Tile) for each in args)
    return time.time if last is not None else None


def runs_a_generator_later(self, args, kws):
    kind = Tile
    found = (isinstance(each, kind) for each in args)
    kind = types.Float
    return time.time if any(found) else None


DECLINING = [
    lambda tile, index=None: time.time if tile == TILE else None,
    finds_a_side,
    with_any(Tile),
    lambda tile, index: time.time if isinstance(tile, Tile) else None,
    lambda tile, index: time.time if isinstance(index, types.Integer) and is_tile(tile) else None,
    lambda self, args, kws: time.time() if len(args) == 2 and isinstance(args[0], Tile) else None,
    raises,
]
ACCEPTING = [
    lambda tile, index: time.time if tile == ANYTHING else None,
    lambda tile, index: time.time if by_default() else None,
    lambda tile, index: time.time if by_position(TILE) else None,
    lambda tile, index=TILE: time.time if index is TILE else None,
    sets_in_a_generator,
    runs_a_generator_later,
    counts_on_a_second_round,
    with_any(types.Float),
    lambda self, args, kws: time.time if all(isinstance(a, Tile) for a in args) else None,
    lambda self, args, kws: time.time if any(not isinstance(a, Tile) for a in args) else None,
    lambda self, args, kws: time.time if (isinstance(a, Tile) for a in args) else None,
    lambda tile, index: time.time if isinstance(tile, Tile | types.Array) else None,
    lambda tile, index: time.time if not isinstance(tile, Tile) else None,
    lambda tile, index: time.time if isinstance(tile, Tile) or index is types.intp else None,
    lambda tile, index: time.time if index is None else None,
    lambda tile, index: time.time if time.time() else None,
]


def test_which_typing_functions_are_shown_to_decline():
    needed = [guards.Guard(f, (Tile, Anything).__contains__).classes for f in DECLINING + ACCEPTING]
    assert needed == [{Tile}] * len(DECLINING) + [None] * len(ACCEPTING)


def test_a_templates_own_attributes_may_be_of_any_class():
    def generic(self, args, kws):
        return time.time if self.kind is TILE else None

    assert guards.Guard(generic, lambda cls: cls is Tile, is_method=True).classes is None


def test_a_class_that_takes_in_others_guards_nothing():
    plain, registering, above_a_hook = (abc.ABCMeta("Kind", (), {}) for _ in range(3))
    below = type("Below", (registering,), {}), type("Below", (above_a_hook, Hooked), {})
    below[0].register(types.Float)
    below += (type("Below", (above_a_hook,), {"__subclasshook__": Hooked.__subclasshook__}),)
    classes = plain, registering, above_a_hook, below[1]
    assert [*map(RULES.library.is_derived, classes)] == [True, False, False, False]


def test_a_reason_says_that_the_culprit_is_a_part_of_what_was_read():
    kernel = cuda.jit(lambda a, f=is_tile: None)
    with pytest.raises(Unprovable, match=r"^something in the defaults of .* is not a device func"):
        Fingerprint(RULES, kernel)


def test_a_guard_is_followed_again_once_its_class_is_another(monkeypatch):
    guard = guards.Guard(DECLINING[4], lambda cls: cls.__name__ == "Tile")
    assert guard.is_current() and guard.classes == {Tile}
    monkeypatch.setitem(globals(), "Tile", types.Float)
    assert not guard.is_current()


@pytest.mark.slow
def test_an_unrelated_library_changes_no_key(tmp_path):
    (tmp_path / "library.py").write_text("""
import operator, os
import numpy as np
from numba.cuda import extending, types
from numba.cuda.typing.templates import AttributeTemplate
class Tile(types.Type): pass
@extending.overload(operator.getitem)
def _(tile, index):
    if isinstance(tile, Tile) and os.getenv("A"): return lambda tile, index: 0
@extending.overload(operator.mul)
def _(first, second):
    if any(isinstance(each, Tile) for each in (first, second)): return os.getenv("A")
extending.overload(np.median)(lambda a: os.getenv("A"))
extending.overload_method(types.Array, "mine")(lambda a: os.getenv("A"))
extending.lower_cast(Tile, types.float32)(lambda *_: os.getenv("A"))
extending.register_jitable(lambda: os.getenv("A"))
@extending.infer_getattr
class _(AttributeTemplate):
    key = types.Module(os)
    def generic_resolve(self, module, name): os.getenv("A")
""")
    code = """
        if sys.argv[1:]: import library
        def kernel(a): a[0] = a[1] * 2
        build(cuda.jit(kernel))
        print(*numba_lto.stats().values())
    """
    assert python(with_preamble(code)) == "1 1 0 1"
    assert python(with_preamble(code), "library") == "0 0 0 0"


def scaling_by_the_environment():
    def scale(x):
        raise NotImplementedError

    @extending.overload(scale)
    def _(x):
        factor = float32(float(os.environ["FACTOR"]))
        return lambda x: x * factor

    def kernel(a):
        a[0] = scale(a[1])

    return scale, cuda.jit(kernel)


def test_a_fallback_names_the_line_and_its_way_out_works(monkeypatch, caplog, runs):
    caplog.set_level(logging.INFO, "numba_lto")
    monkeypatch.setenv("FACTOR", "111")
    build(scaling_by_the_environment()[1])
    line = scaling_by_the_environment.__code__.co_firstlineno + 6
    assert f"({__file__}:{line})" in caplog.messages[-1] and "register_key" in caplog.messages[-1]
    for factor, front_ends in (111, 1), (222, 1), (111, 0):
        monkeypatch.setenv("FACTOR", str(factor))
        scale, kernel = scaling_by_the_environment()
        numba_lto.register_key(scale, lambda _: os.environ["FACTOR"])
        runs()
        assert multiplies_by(build(kernel).cubin, factor)
        assert runs().get("frontend", 0) == front_ends


def test_verify_catches_a_key_that_promises_too_much(monkeypatch):
    def vouched(factor):
        monkeypatch.setenv("FACTOR", factor)
        scale, kernel = scaling_by_the_environment()
        numba_lto.register_key(scale, lambda _: "the same")
        return kernel

    build(vouched("111"))
    monkeypatch.setenv("NUMBA_LTO_CACHE", "verify")
    with pytest.raises(numba_lto.CacheError, match="differs from a fresh build"):
        build(vouched("222"))


def test_bad_keys():
    scale, kernel = scaling_by_the_environment()
    with pytest.raises(numba_lto.SettingError, match="returns a string"):
        numba_lto.register_key(scale, "text")
    numba_lto.register_key(scale, lambda _: 3)
    with pytest.raises(numba_lto.SettingError, match="returned 3"):
        build(kernel)


@pytest.mark.parametrize("vouched", ["class", "Numba type"])
def test_a_vouched_object_keeps_the_file_that_it_linked(vouched, tmp_path, runs):
    """As a library does that generates code into a temporary file."""
    f = cuda.declare_device("f", "float32(float32)")

    def kernel_for(factor):
        class Plan:
            pass

        class PlanType(types.Type):
            pass

        @extending.intrinsic
        def link(typing):
            def lower(context, builder, signature, arguments):
                path = tmp_path / f"generated{time.time_ns()}.cu"
                path.write_text(source(factor))
                context.active_code_library.add_linking_file(str(path))
                return context.get_dummy_value()

            return types.none(), lower

        plan = Plan()
        extending.typeof_impl.register(Plan, lambda value, context: PlanType(f"plan {factor}"))
        extending.register_model(PlanType)(extending.core_models.OpaqueModel)
        cuda.cudaimpl.lower_constant(PlanType)(lambda context, *_: context.get_dummy_value())
        extending.overload_method(PlanType, "link")(lambda plan: lambda plan: link())
        numba_lto.register_key(Plan if vouched == "class" else PlanType, lambda _: str(factor))

        def kernel(a):
            plan.link()
            a[0] = f(a[1])

        return cuda.jit(kernel)

    build(cuda.jit(lambda a: None))
    for factor, front_ends in (111, 1), (222, 1), (111, 0):
        runs()
        assert multiplies_by(build(kernel_for(factor)).cubin, factor)
        assert runs().get("frontend", 0) == front_ends
        for path in tmp_path.glob("generated*"):
            path.unlink()


@pytest.mark.parametrize("edited", ["f.cu", "factor.h"])
def test_a_vouched_link_by_a_relative_path_is_read_in_a_copy(edited, tmp_path, monkeypatch):
    f = cuda.declare_device("f", "float32(float32)")

    def built_in(folder, edit):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        files = {
            "f.cu": '#include "factor.h"\n' + source("FACTOR"),
            "factor.h": "#define FACTOR 111",
        }
        for name, text in (files | edit).items():
            Path(name).write_text(text)

        @extending.intrinsic
        def link(typing):
            def lower(context, builder, signature, arguments):
                context.active_code_library.add_linking_file("f.cu")
                return context.get_dummy_value()

            return types.none(), lower

        def kernel(a):
            link()
            a[0] = f(a[1])

        numba_lto.register_key(link, lambda _: "the same")
        return build(cuda.jit(kernel)).cubin

    build(cuda.jit(lambda a: None))
    assert multiplies_by(built_in("original", {}), 111)
    edit = {edited: source(222) if edited == "f.cu" else "#define FACTOR 222"}
    assert multiplies_by(built_in("copy", edit), 222)


def as_overload(function):
    def stub(x):
        raise NotImplementedError

    extending.overload(stub)(lambda x: function)
    return stub


def in_a_callee(function):
    inner = cuda.jit(device=True, inline="always")(function)
    return cuda.jit(device=True)(lambda x: inner(x))


@pytest.mark.parametrize("is_provable", [True, False])
@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (cuda.jit(device=True), "global"),
        (cuda.jit(device=True), "array"),
        (cuda.jit(device=True), "module"),
        (in_a_callee, "global"),
        (as_overload, "global"),
        (extending.register_jitable, "global"),
    ],
)
def test_a_hit_freezes_what_a_compile_would(wrap, read, is_provable, monkeypatch, runs):
    def kernels():
        scale = wrap(
            {
                "global": lambda x: x * float32(FACTOR),
                "array": lambda x: x * TABLE[0],
                "module": lambda x: x * float32(settings.factor),
            }[read]
        )

        def first(a):
            a[0] = scale(a[1])

        def second(a):
            a[1] = scale(a[2])

        def unprovable(a):
            alias = operator
            a[1] = alias.neg(scale(a[2])) * 0 + scale(a[3])

        return cuda.jit(first), cuda.jit(second if is_provable else unprovable)

    def set_to(factor):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        TABLE[0] = settings.factor = factor

    for is_hit in False, True:
        set_to(111)
        first, second = kernels()
        runs()
        build(first)
        assert (runs() == {}) == is_hit
        set_to(222)
        assert multiplies_by(build(second).cubin, 111)
    assert multiplies_by(build(kernels()[1]).cubin, 222)


def test_a_hit_freezes_beside_an_extension_with_many_unprovable_parts(monkeypatch, runs):
    def other(x):
        raise NotImplementedError

    readers = [lambda: os for _ in range(50)]  # a module cannot be proven as a value
    extending.overload(other)(lambda x: readers[0]())
    test_a_hit_freezes_what_a_compile_would(as_overload, "global", False, monkeypatch, runs)


def test_inspecting_a_hit_shows_the_values_of_its_launch(device, monkeypatch):
    def kernel(a):
        a[0] = a[1] + FACTOR

    for _ in range(2):
        compiled = cuda.jit("void(int64[::1])")(kernel)
    monkeypatch.setitem(globals(), "FACTOR", 222)
    (result,) = compiled.overloads.values()
    assert "111" in str(result._type_annotation)


@pytest.mark.slow
def test_the_profile_says_where_and_what_to_do(tmp_path):
    (tmp_path / "app.py").write_text(
        "import math, numba_lto\nfrom numba import cuda\n@cuda.jit\ndef k(a):\n    m = math\n"
        "    a[0] = m.pi\nnumba_lto.build(k, 'void(f4[::1])', 'sm_90')\n"
    )
    assert "app.py:5). Write out module.name" in command("run", "--profile", "app.py").stderr


def test_an_attached_value_that_changes_after_a_compile_is_not_stored(caplog):
    """Numba keeps the overload as it first compiled it, which another process would not get."""
    factor = cuda.jit(device=True)(lambda: None)

    def scale(x):
        pass

    @extending.overload(scale)
    def _(x):
        by = float32(factor.value)
        return lambda x: x * by

    def kernel(a):
        a[0] = scale(a[1])

    caplog.set_level("INFO", "numba_lto")
    for factor.value in 111, 222:
        assert "cannot be proven" not in caplog.text
        assert multiplies_by(build(cuda.jit(kernel)).cubin, 111)
    assert "the attribute value of" in caplog.text and "has changed since" in caplog.text
