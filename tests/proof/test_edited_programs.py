"""After an edit, a program gets the cubins that it gets with the cache off."""

import itertools
import re

import numpy as np
import pytest
from support import build, multiplies_by

from numba_lto.host.numba_cuda.proof_rules import RULES
from numba_lto.proof import values
from numba_lto.proof.freezing import Freezer

HEADS = {
    "numba-cuda": """
from numba import cuda
from numba.cuda import extending, types
from numba.cuda.extending import core_models as models, intrinsic, overload, register_jitable
from llvmlite.ir import DoubleType as wide, FloatType as narrow
""",
    "numba-cuda-mlir": """
from numba_cuda_mlir import cuda, extending, models, types
from numba_cuda_mlir._mlir.extras.types import f32 as narrow, f64 as wide
overload, register_jitable = (
    functools.partial(decorator, typing_registry=extending.typing_registry)
    for decorator in (extending.overload, extending.register_jitable)
)
""",
}
SHARED = """
import collections, dataclasses, enum, functools, operator, numpy as np
{head}
device, f4, f8 = cuda.jit(device=True), types.float32, types.float64
def stub(x): pass
"""
# An edit is written as «before¦after». An edit to the second kernel leaves the first a hit.
TWO_KERNELS = """
def first(a): a[0] = {0}(a[1])
build(first)
{1}
def second(a): a[«1¦2»] = {0}(a[3])
build(second)
"""
COMPARED = """
A = {0}; B = «A¦{1}»
def kernel(a): a[0] = 1 if A is B else 2
build(kernel)
"""
PLANS = """
class Plan:
    {}
    def __init__(self, n): self.n = n
    def __call__(self): return self.n
class PlanType(types.Type):
    def __init__(self, plan): self.plan = plan; types.Type.__init__(self, "Plan")
    key = property(lambda self: self.plan)
extending.register_model(PlanType)(models.OpaqueModel)
extending.overload_method(PlanType, "n")(lambda p: (lambda n: lambda p: n)(p.plan()))
N, kind = 2, PlanType({})
f = device(lambda p: p.n() * N)
def first(a, p): a[0] = f(p)
build(first, (f4[::1], kind))
N = 3
def second(a, p): a[«1¦2»] = f(p)
build(second, (f4[::1], kind))
"""
FOR_BOTH = {
    "one array or two": COMPARED.format("np.ones(2)", "A.copy()"),
    "one number or two": COMPARED.format("1.5", "float('1.5')"),
    "one string or two, after inlining": """
A = "a b"; B = «A¦" ".join("ab")»
same = cuda.jit(device=True, inline="always")(lambda x: 1 if x is A else 2)
def kernel(a): a[0] = same(B)
build(kernel)
""",
    "an enum with an overload": """
class Color(enum.IntEnum): RED = «1¦5»
overload(Color)(lambda x: lambda x: x)
def kernel(a): a[0] = Color.RED.value
build(kernel)
""",
    "a stub that an extension calls": """
def double(x): return x * «2¦3»
overload(double)(lambda x: lambda x: x)
overload(stub, inline="always")(lambda f: (lambda c: lambda f: c)(f.typing_key(1.5)))
def kernel(a): a[0] = stub(double)
build(kernel)
""",
    "a second data model": """
class Kind(types.Type): pass
kind = Kind("kind")
def model(made):
    @extending.register_model(Kind)
    class Model(models.PrimitiveModel):
        def __init__(self, manager, kind): models.PrimitiveModel.__init__(self, manager, kind, made())
def kernel(a, x, y): a[0] = y
«model(narrow); build(kernel, (f4[::1], kind, f4))¦»
model(wide); build(kernel, (f4[::1], kind, f4))
""",  # noqa: E501
    "an array that an inlined overload has captured": """
T = np.ones(3)
overload(stub, inline="always")(lambda x: (lambda t: lambda x: x * t[1])(T))
"""
    + TWO_KERNELS.format("stub", "T[:] = 3"),
}
FOR_NUMBA_CUDA = {
    "arrays that are not contiguous or aligned": """
V, W = np.arange(12.).reshape(3, 4)[::-1, ::2], np.broadcast_to(np.arange(3.), (2, 3))
R, U = np.zeros(3, np.dtype("i1,f4", align=True)), np.zeros(33, "u1")[1:].view("f4")
R.view("u1")[:] = 7
overload(stub)(lambda t: (lambda c: lambda t: c)(ord(t.layout) + t.mutable))
f = device(lambda x: V[int(x), 1] * stub(V) + stub(W) + R[int(x)].f1 + U[int(x)])
"""
    + TWO_KERNELS.format("f", "V[:] = U[:] = 4"),
    "an object with slots that an intrinsic has captured": """
@dataclasses.dataclass(slots=True)
class Settings: n: float
settings = Settings(2.0)
@intrinsic
def f(typing, x):
    mine = settings
    return x(x), lambda context, builder, _, given: builder.fmul(*given, given[0].type(mine.n))
"""
    + TWO_KERNELS.format("f", "settings.n = 3.0"),
    "a type that holds an object": PLANS.format("", "Plan(5)"),
    "a type that holds an object with slots": PLANS.format("__slots__ = 'n'", "Plan(5)"),
    "a type that holds a function": PLANS.format("", "lambda: 5"),
    "a module with a template": """
from numba.cuda.typing.templates import AttributeTemplate, ConcreteTemplate
library = type(np)("library")
library.lane, library.N = stub, 2
class Lane(ConcreteTemplate): key, cases = stub, [f4()]
@extending.infer_getattr
class _(AttributeTemplate):
    key = types.Module(library)
    def resolve_lane(self, module): return types.Function(Lane)
extending.lower_builtin(stub)(lambda context, *_: context.get_constant(f4, 7))
f = device(lambda x: x * library.lane() + library.N)
"""
    + TWO_KERNELS.format("f", "library.N = 9"),
    "a second lowering, which one of Numba's helpers uses": """
class Color(enum.Enum): RED = 1
kind = types.EnumMember(Color, types.int64)
def lower(how):
    extending.lower_builtin(operator.eq, kind, kind)(lambda _, b, s, a: b.icmp_signed(how, *a))
def kernel(a, x, y): a[0] = x in (y, y)
lower("<"); «build(kernel, (f4[::1], kind, kind))¦»
lower(">"); build(kernel, (f4[::1], kind, kind))
""",
    "a function that was compiled for the CPU with another value": """
import numba
N = «2¦3»
table = numba.njit("f8(f8)")(lambda x: x * N)
N = 3
overload(stub)(lambda x: (lambda c: lambda x: x * c)(table(1.5)))
def kernel(a): a[0] = stub(a[1])
build(kernel)
""",
    "two classes of one name": """
N, (p, q) = 2, (collections.namedtuple("P", names)(2., 3.) for names in ("x y", "y x"))
f = device(lambda t: t.x * N)
def first(a): a[0] = f(p)
def second(a): a[0] = f(q)
build(first); build(second)
N = 3
def third(a): a[«1¦2»] = f(q)
build(third)
""",
    "two extended functions of one name": """
N = 2
f, g = (register_jitable((lambda c: lambda x: x * N * c)(c)) for c in (5, 7))
def first(a): a[0] = f(a[1]) + g(f8(a[1]))
def second(a): a[0] = f(f8(a[1])) + g(a[1])
build(first); build(second)
N = 3
def third(a): a[«1¦2»] = f(f8(a[1]))
build(third)
""",
}
FOR_NUMBA_CUDA_MLIR = {
    "one constant array or two": """
A = np.arange(8.); B = «A¦A.copy()»
def kernel(a): a[0] = A[int(a[1])] + B[int(a[2])]
build(kernel)
""",
    "new code in a function, as IPython's autoreload puts it": """
@register_jitable
def f(x): return x * 2
"""
    + TWO_KERNELS.format("f", "f.__code__ = (lambda x: x * 3).__code__"),
    "an overload that prefers literals": """
@overload(stub, prefer_literal=True)
def _(x):
    factor = 5. if isinstance(x, types.Literal) else 7.
    return lambda x: factor
def first(a): a[0] = stub(int(a[1]))
def second(a): a[0] = stub(3)
«build(first)¦»
build(second)
""",
    "an annotation that the host refuses": """
@register_jitable
def f(x«¦: f8»): return x
def kernel(a): a[0] = f(a[1])
try: build(kernel)
except Exception: assert «False¦True»
""",
}
PROGRAMS = {
    "numba-cuda": FOR_BOTH | FOR_NUMBA_CUDA,
    "numba-cuda-mlir": FOR_BOTH | FOR_NUMBA_CUDA_MLIR,
}


def cubins(host, program, is_edited):
    def note(kernel, *signature):
        found.append(build(names["cuda"].jit(kernel), *signature).cubin)

    found, names = [], {"__name__": "program", "build": note}
    text = re.sub("«(.*?)¦(.*?)»", lambda edit: edit[1 + is_edited], program)
    exec(SHARED.format(head=HEADS[host]) + text, names)
    return found


@pytest.mark.parametrize(
    ("host", "case"),
    [pair for host in PROGRAMS for pair in itertools.product([host], PROGRAMS[host])],
)
def test_an_edited_program_gets_what_a_compile_gives(host, case, monkeypatch):
    module = pytest.importorskip(host.replace("-", "_"))
    if case == "an overload that prefers literals" and module.__version__ == "0.5.2":
        pytest.skip("that release cannot compile such an overload for a literal")
    before, after = (cubins(host, PROGRAMS[host][case], is_edited) for is_edited in (False, True))
    monkeypatch.setenv("NUMBA_LTO_CACHE", "off")
    assert after == cubins(host, PROGRAMS[host][case], True) != before


def test_a_helper_that_is_defined_again_reads_its_new_globals():
    """As in a notebook. Numba would take it for the earlier one, whose code is equal."""
    cell = """
@intrinsic
def f(typing, x):
    def lower(context, builder, signature, arguments):
        return context.compile_internal(builder, lambda x: x * f4(N), signature, arguments)
    return x(x), lower
def kernel(a): a[0] = f(a[1])
build(kernel)
"""
    for factor in 111, 222:
        assert multiplies_by(*cubins("numba-cuda", f"N = {factor}{cell}", False), factor)


@pytest.mark.parametrize("host", HEADS)
def test_a_type_that_numba_takes_for_an_earlier_one_is_never_stored(host, runs):
    pytest.importorskip(host.replace("-", "_"))
    program = """
class Scale(types.Type):
    def __init__(self, n): self.n = n; types.Type.__init__(self, {})
@overload(stub)
def typed(x):
    kind = Scale(111 if x == f4 else 222)
    n = kind.n
    return lambda x: f4(x) * f4(n)
def first(a): a[0] = stub(a[1])
def second(a): a[0] = stub(f8(a[1]))
«earlier = Scale(111); build(first)¦»
build(second)
"""
    confused, mended = program.format('"Scale"'), program.format('f"Scale {n}"')
    for _ in range(2):
        assert multiplies_by(cubins(host, confused, False)[1], 111)  # as on stock
    assert multiplies_by(*cubins(host, confused, True), 222)
    cubins(host, mended, False)
    runs()
    assert multiplies_by(cubins(host, mended, False)[1], 222)
    assert not runs()


def test_an_extension_that_reads_llvms_named_structs_falls_back(runs):
    """Earlier kernels may have defined them."""
    program = """
@intrinsic
def f(typing, x):
    def lower(context, builder, signature, arguments):
        builder.module.context.get_identified_type("Handle")
        return arguments[0]
    return x(x), lower
def kernel(a): a[0] = f(a[1])
build(kernel)
"""
    for _ in range(2):
        cubins("numba-cuda", program, False)
        assert runs()["frontend"] == 1


def test_a_frozen_array_has_the_bytes_and_the_layout_of_its_original():
    grid = np.arange(24.0).reshape(2, 3, 4)
    padded = np.full(24, 7, "u1").view(np.dtype("i1,f4", align=True))
    arrays = [grid, grid.T, grid[::-1, 1:, ::2], grid[:0], np.array(2.0), grid.astype(">i2")]
    arrays += padded, padded.view(np.recarray), padded["f1"], np.broadcast_to(grid, (2, 2, 3, 4))
    arrays += np.ones(9, "u1")[1:].view("f4"), grid.astype("M8[s]"), grid > 3, grid.astype("U4")
    for array in arrays:
        frozen = Freezer(RULES, (), {}).value(array)
        assert values.encode(frozen, repr) == values.encode(array, repr)
        assert not np.shares_memory(frozen, array)
