"""Small programs, one for each thing that Numba's front end reads. $V is 0 or 1, and changes it.

Each defines the function `kernel`, and may set OPTIONS, SIGNATURE or ARCH. `pick(a, b)` stands for
the edit that replaces a with b.
"""

HEAD = """
import collections, enum, functools, inspect, math, operator, os, types as python_types
import numba, numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, extending, types
from numba.cuda.descriptor import cuda_target
from numba.cuda.typing import templates
from numba.cuda.typing.templates import signature
f4, device = types.float32, cuda.jit(device=True)
OPTIONS, SIGNATURE, ARCH = {}, "void(float32[::1])", "sm_90"
WEAK = "__attribute__((used)) inline"
def pick(*choices):
    return choices[$V]
def source(body, kind=""):
    return cuda.CUSource(f'extern "C" __device__ {kind} float f(float x) {{ return {body}; }}')
"""
CALL = "\ndef kernel(a): a[0] = f(a[1])"
EXP = "\nSIGNATURE = 'void(float64[::1])'\ndef kernel(a): a[0] = math.exp(a[1])"
DEBUG = "OPTIONS = {'debug': True, 'opt': False}\n"
SCALE = "def f(x, by=3): return x * by\n"
BY_FIVE = """
def by_five(f):
    old = inspect.signature(f)
    x, by = old.parameters.values()
    f.__signature__ = old.replace(parameters=[x, by.replace(default=5)])
"""
NARROW_EXP = """
class Narrow(templates.ConcreteTemplate):
    key, cases = math.exp, [signature(f4, f4)]
from numba.cuda.cudadecl import registry
"""
FIRST = """
def first(context, builder, signature, arguments, unused=None):
    return arguments[0]
from numba.cuda.mathimpl import lower
"""

# An unchanged program must hit.
PROVEN = {
    "kernel name": "def kernel(a): a[0] = 1\nkernel.__qualname__ = pick('x', 'y')",
    "module name": "def kernel(a): a[0] = 1\nkernel.__module__ = pick('x', 'y')",
    "target": "ARCH = pick('sm_80', 'sm_90')\ndef kernel(a): a[0] = 1",
    "launch bounds": "OPTIONS = {'launch_bounds': pick(32, 64)}\ndef kernel(a): a[0] = 1",
    "line numbers": "OPTIONS = {'lineinfo': True}\n"
    "def kernel(a): a[0] = 1\nfirst = kernel\n"
    "def kernel(a): a[0] = 1\nkernel = pick(first, kernel)",
    "variable names": DEBUG + "def kernel(a):\n x_v$V_y = a[1]\n a[0] = x_v$V_y",
    "setting": "cuda.config.CUDA_DEBUG_POLY = bool($V)\n"
    + DEBUG
    + "def kernel(a):\n x = 1\n a[0] = x\n x = 2.5\n a[1] = x",
    "shadowed builtin": "if $V: abs = math.floor\ndef kernel(a): a[0] = abs(a[1])",
    "record layout": "fields = np.dtype([('x', 'i1'), ('y', 'f4')], align=True)\n"
    "SIGNATURE = (numba.from_dtype(pick(fields, np.dtype([('y', 'f4'), ('x', 'f4')])))[::1],)\n"
    "def kernel(a): a[0].y = 1",
    "array layout": "T = pick(np.ascontiguousarray, np.asfortranarray)(np.eye(2, k=1))\n"
    "def kernel(a): a[0] = T[int(a[1]), 1]",
    "callee option": "f = cuda.jit(device=True, fastmath=bool($V))(lambda x: math.sin(x))" + CALL,
    "callee code": "f = device(lambda x: x)\nif $V: f.py_func.__code__ = (lambda x: -x).__code__"
    + CALL,
    "CPU callee": "f = numba.njit(lambda x: x + $V)" + CALL,
    "Numba's callee": "from numba.cuda.random import rotl\n"
    "def kernel(a): a[0] = rotl(int(a[1]), 3 + $V)",
    "signature at decoration": SCALE
    + BY_FIVE
    + "if $V: by_five(f)\nf = device(f)\nvars(f.py_func).clear()"
    + CALL,
    "defaults at decoration": SCALE
    + "f.__defaults__ = (3 + $V,)\nf = device(f)\nf.py_func.__defaults__ = (3,)"
    + CALL,
    "defaults when inlined": SCALE
    + "f = cuda.jit(device=True, inline='always')(f)\nf.py_func.__defaults__ = (3 + $V,)"
    + CALL,
    "declared link": "OPTIONS = {'link': [source('x', WEAK)]}\n"
    "f = cuda.declare_device('f', 'f4(f4)', pick(None, source('-x')), abi='c')" + CALL,
    "callee link": "OPTIONS = {'link': [source('x', WEAK)]}\n"
    "g = cuda.declare_device('f', 'f4(f4)', abi='c')\n"
    "f = cuda.jit(device=True, link=pick([], [source('-x')]))(lambda x: g(x))" + CALL,
    "declared name": "f = cuda.declare_device(pick('__nv_sinf', '__nv_cosf'), 'f4(f4)', abi='c')"
    + CALL,
    "conversion rule": "from numba.cuda.typeconv.rules import default_type_manager as rules\n"
    "if $V: rules.set_promote(types.int16, types.float64)\n"
    "f = cuda.jit(['f4(f4)', 'f8(f8)'], device=True)(lambda x: x / 3)\n"
    "def kernel(a): a[0] = f(types.int16(a[1]))",
}
# These need only give the right code.
EXTENDED = {
    "result type": "cuda.config.CUDA_DEFAULT_PTX_CC = 9, 0\n"
    "f = device(lambda x: x * 1.5)\nif $V: f.compile_device((f4,), types.int32)" + CALL,
    "dispatcher class": "class Mine(type(device(lambda: 0))):\n"
    " def get_call_template(self, args, kws):\n"
    "  return super().get_call_template(pick(args, (types.int32,)), kws)\n"
    "f = Mine(lambda x: x * 1.5, {'device': True})" + CALL,
    "function in disguise": "if $V: math.tan = functools.update_wrapper(lambda x: x, math.tan)\n"
    "if $V: extending.register_jitable(math.tan)\ndef kernel(a): a[0] = math.tan(a[1])",
    "lowering function": FIRST + "if $V: lower(math.exp, types.float64)(first)" + EXP,
    "lowering partial": FIRST
    + "if $V: lower(math.exp, types.float64)(functools.partial(first, unused=1))"
    + EXP,
    "lowering object": FIRST
    + "class Lowering:\n __call__ = staticmethod(first)\n"
    + "if $V: lower(math.exp, types.float64)(Lowering())"
    + EXP,
    "lowering in disguise": FIRST
    + "if $V: lower(math.exp, types.float64)(functools.wraps(cgutils.is_null)(first))"
    + EXP,
    "lowering in the context": FIRST
    + "context = cuda_target.target_context\ncontext.refresh()\n"
    + "if $V: context.insert_func_defn([(first, math.exp, (types.float64,))])"
    + EXP,
    "lowering of Numba's parts": "from numba.cuda import libdevice, mathimpl\n"
    "if $V: mathimpl.impl_unary(math.exp, types.float64, libdevice.sin)" + EXP,
    "lowering under the name cuda": "names = {'__name__': 'cuda.mine'}\n"
    f"exec({FIRST!r}, names)\n"
    "if $V: names['lower'](math.exp, types.float64)(names['first'])" + EXP,
    "lowering by a compiled function": "from numba.cuda.core.imputils import user_function\n"
    "made = device(lambda x: x + 1).compile_device((types.float64,))\n"
    "from numba.cuda.mathimpl import lower\n"
    "if $V: lower(math.exp, types.float64)(user_function(made.fndesc, [made.library]))" + EXP,
    "table of ufuncs": "from numba.cuda.ufuncs import get_ufunc_info as loops\n"
    "if $V: loops(np.sin)['f->f'] = loops(np.cos)['f->f']\ndef kernel(a): np.sin(a, a)",
    "method of a context": "context = cuda_target.typing_context\n"
    "stock = context.resolve_value_type\n"
    "if $V: context.resolve_value_type = lambda v: f4 if type(v) is float else stock(v)\n"
    "def kernel(a): a[0] = a[1] * 0.1",
    "attribute lowering": "from numba.cuda.cudaimpl import registry\n"
    "if $V: registry.lower_getattr(f4[::1], 'size')(lambda c, b, t, v: ir.IntType(64)(7))\n"
    "def kernel(a): a[0] = a.size",
    "cast": "if $V: extending.lower_cast(types.int16, f4)(lambda *_: ir.FloatType()(7))\n"
    "def kernel(a): a[0] = types.int16(a[1])",
    "constant": "from numba.cuda.cudaimpl import registry\n"
    "if $V: registry.lower_constant(types.float64)(lambda c, b, t, v: ir.DoubleType()(v + 1))\n"
    "def kernel(a): a[0] = 2.5",
    "data model": "from numba.cuda.datamodel import models\n"
    "class Narrow(models.PrimitiveModel):\n"
    " def __init__(self, manager, kind):\n"
    "  super().__init__(manager, kind, ir.IntType(16 if kind.bitwidth == 8 else kind.bitwidth))\n"
    "if $V: extending.register_model(types.Integer)(Narrow)\n"
    "cuda_target.target_context.data_model_manager._cache.clear()\n"
    "SIGNATURE = 'void(int8[::1])'\ndef kernel(a): a[0] = a[1]",
    "typeof": "if $V: extending.typeof_impl.register(float, lambda value, context: f4)\n"
    "SIGNATURE = 'void(float64[::1])'\ndef kernel(a): a[0] = 0.1",
    "typeof an array": "T = np.arange(4.0)\n"
    "if $V: extending.typeof_impl.register(np.ndarray, lambda v, c: types.int64[::1])\n"
    "def kernel(a): a[0] = T[int(a[1])]",
    "rewrite": "from numba.cuda.core import rewrites\n"
    "class Negate(rewrites.Rewrite):\n"
    " def match(self, function, block, *others):\n"
    "  for found in block.find_exprs('binop'):\n"
    "   found.fn = operator.sub\n"
    "if $V: rewrites.register_rewrite('before-inference')(Negate)\n"
    "def kernel(a): a[0] = a[1] + a[2]",
}
# A template wins over Numba's only if it is there before Numba first compiles.
BEFORE_ANY_COMPILE = {
    "template": NARROW_EXP + "if $V: registry.register_global(math.exp)(Narrow)" + EXP,
    "template of data": NARROW_EXP
    + "made = templates.make_concrete_template('Narrow', math.exp, Narrow.cases)\n"
    + "if $V: registry.register_global(math.exp, types.Function(made))"
    + EXP,
    "template in the context": NARROW_EXP
    + "if $V: cuda_target.typing_context.insert_user_function(math.exp, Narrow)"
    + EXP,
    "attribute template": "from numba.cuda.cudadecl import registry\n"
    "class Size(templates.AttributeTemplate):\n"
    " key = types.Array\n"
    " def resolve_size(self, array): return types.uint64\n"
    "if $V: registry.register_attr(Size)\ndef kernel(a): a[0] = a.size",
}

STUB = "def f(x): raise NotImplementedError\n"
BOX = """
class Box:
    def __init__(self, x): self.x = x
class BoxType(types.Type):
    def __init__(self): super().__init__("Box")
box = BoxType()
@extending.register_model(BoxType)
class Model(extending.models.StructModel):
    def __init__(self, manager, kind): super().__init__(manager, kind, [("x", FIELD)])
extending.make_attribute_wrapper(BoxType, "x", "x")
@extending.type_callable(Box)
def type_box(context): return lambda x: box
@extending.lower_builtin(Box, f4)
def make_box(context, builder, sig, args):
    made = cgutils.create_struct_proxy(box)(context, builder)
    made.x = context.cast(builder, args[0], f4, FIELD)
    return made._getvalue()
FIELD = f4
"""
INTRINSIC = """
@extending.intrinsic
def f(typing, x):
    def lower(context, builder, sig, args): return {}
    return x(x), lower
"""


def overloaded(body, before=""):
    return f"{before}\n{STUB}@extending.overload(f)\ndef _(x):\n {body}{CALL}"


def reading(value, before=""):
    return overloaded(f"n = {value}\n return lambda x: x + n", before)


# Extensions that only compute. An unchanged program must hit.
PURE_EXTENSIONS = {
    "overload's code": overloaded("return lambda x: x + $V"),
    "overload's global": overloaded("return lambda x: x + N", "N = $V"),
    "overload's choice": overloaded(
        "if x == T: return lambda x: x\n return lambda x: -x", "T = pick(f4, types.int8)"
    ),
    "overload's options": STUB
    + "extending.overload(f, jit_options={'fastmath': bool($V)})(lambda x: lambda x: math.sin(x))"
    + CALL,
    "dict": reading("TABLE[x][1]", "TABLE = {f4: [0, 1 + $V]}"),
    "helper": reading("helper()", "def helper(by=$V): return by * 2"),
    "object": reading("settings.n", "settings = python_types.SimpleNamespace(n=$V)"),
    "dataclass": reading(
        "settings.twice()",
        "import dataclasses\n@dataclasses.dataclass\nclass S:\n n: int\n"
        " def twice(self): return 2 * self.n\nsettings = S($V)",
    ),
    "enum's method": reading("E.A.n()", "class E(enum.Enum):\n A = 1\n def n(self): return $V"),
    "enum's base": reading(
        "E.A.n()", "class B:\n def n(self): return $V\nclass E(B, enum.Enum): A = 1"
    ),
    "enum's operator": reading(
        "-E.A", "class B:\n def __neg__(self): return $V\nclass E(B, enum.Enum): A = 1"
    ),
    "enum's member": "class E(enum.Enum): A = 1\nE.A.n = $V\ndef f(x, e): pass\n"
    "@extending.overload(f)\ndef _(x, e):\n n = e.instance_class.A.n\n return lambda x, e: x + n\n"
    "def kernel(a): a[0] = f(a[1], E.A)",
    "namedtuple's class": reading("T(1).N", "class T(collections.namedtuple('T', 'x')): N = $V"),
    "default in slots": reading(
        "S().n", "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass S:\n n: int = $V"
    ),
    "attached to a callee": "g = device(lambda x: x)\ng.n = $V\ndef f(x, g): pass\n"
    "@extending.overload(f)\ndef _(x, g):\n n = g.dispatcher.n\n return lambda x, g: g(x) + n\n"
    "def kernel(a): a[0] = f(a[1], g)",
    "attached to a type": reading(
        "(lambda t: getattr(t, 'n'))(T)", "T = types.Opaque('T')\nT.n = $V"
    ),
    "attached to a dtype": reading("T.metadata['n']", "T = np.dtype('f4', metadata={'n': $V})"),
    "named as Numba's": reading("s._code", "class S: pass\ns = S()\ns._code = $V"),
    "earlier overload added": STUB
    + "if $V: extending.overload(f)(lambda x: lambda x: -x)\n"
    + "extending.overload(f)(lambda x: lambda x: x)"
    + CALL,
    "two alike": "def make(n):\n def f(x): pass\n"
    " extending.overload(f)(lambda x: lambda x: x * n)\n"
    " return f\nf, g = pick(lambda *a: a, lambda a, b: (b, a))(make(2), make(3))\n"
    "def kernel(a): a[0] = f(a[1]) - g(a[2])",
    "method": "extending.overload_method(types.Array, 'at')(lambda a: lambda a: a[1 + $V])\n"
    "def kernel(a): a[0] = a.at()",
    "attribute": "extending.overload_attribute(types.Array, 'at')(lambda a: lambda a: a[1 + $V])\n"
    "def kernel(a): a[0] = a.at",
    "operator": "extending.overload(operator.matmul)(lambda x, y: lambda x, y: x + y * $V)\n"
    "def kernel(a): a[0] = a[1] @ a[2]",
    "intrinsic": INTRINSIC.format("builder.fadd(args[0], ir.FloatType()(1 + $V))") + CALL,
    "intrinsic's constant": "N = ir.FloatType()(1 + $V)"
    + INTRINSIC.format("builder.fmul(args[0], N)")
    + CALL,
    "register_jitable": "N = $V\nf = extending.register_jitable(lambda x: np.sin(x) + N)" + CALL,
    "custom model": BOX + "if $V: FIELD = types.int8\ndef kernel(a): a[0] = Box(a[1]).x",
    "custom operator": BOX
    + "@extending.overload(operator.getitem)\ndef _(b, i):\n"
    + " if isinstance(b, BoxType): return lambda b, i: b.x + $V\n"
    + "def kernel(a): a[0] = Box(a[1])[0]",
    "custom constant": BOX
    + "from numba.cuda.cudaimpl import lower_constant\n"
    + "extending.typeof_impl.register(Box, lambda value, context: box)\n"
    + "lower_constant(BoxType)(lambda c, b, t, v: make_box(c, b, None, [ir.FloatType()(v.x)]))\n"
    + "B = Box(1 + $V)\ndef kernel(a): a[0] = B.x",
    "declared in an overload": overloaded(
        "g = cuda.declare_device('f', 'f4(f4)', source('x + $V'), abi='c')\n return lambda x: g(x)"
    ),
    "linked in lowering": "g, code = cuda.declare_device('f', 'f4(f4)', abi='c'), source('x + $V')"
    + INTRINSIC.format("context.active_code_library.add_linking_file(code) or args[0]")
    + "def kernel(a): a[0] = g(f(a[1]))",
    "replaced helper": "stock = cgutils.get_item_pointer2\n"
    "def mine(*a, **k): return stock(*a, **{**k, 'wraparound': True})\n"
    "if $V: cgutils.get_item_pointer2 = mine\ndef kernel(a): a[0] = a[int(a[1])]",
    "replaced method": "if $V: ir.IRBuilder.fadd = lambda self, *a, **k: self.fsub(*a, **k)\n"
    "def kernel(a): a[0] = a[1] + a[2]",
    "replaced in the driver's folder": "from numba.cuda.cudadrv import nvvm\n"
    "if $V: nvvm.llvm_replace = lambda text: text.replace('fmul', 'fadd')\n"
    "def kernel(a): a[0] = a[1] * a[2]",
    "replaced by Numba's own": "if $V: ir.IRBuilder.fadd = ir.IRBuilder.fsub\n"
    "def kernel(a): a[0] = a[1] + a[2]",
    "added to a class": reading("x.tolerance", "types.Float.tolerance = $V"),
    "attached to an inferred type": "pair = types.UniTuple(f4, 2)\npair.n = $V\n"
    + STUB
    + "@extending.overload(f)\ndef _(x):\n n = x.n\n return lambda x: x[0] + n\n"
    + "def kernel(a): a[0] = f((a[1], a[2]))",
    "wrapper of Numba's parts": "field = pick('nitems', 'itemsize')\n"
    "extending.make_attribute_wrapper(types.Array, field, 'count')\ndef kernel(a): a[0] = a.count",
    "unset variable": "def make(n):\n if not n: column = 1\n def kernel(a):\n  a[0] = n\n"
    "  if not n: a[column] = 2\n return kernel\nkernel = make(1 + $V)",
    "ffi": "import cffi\nffi = cffi.FFI()\ndef kernel(a): a[0] = ffi.from_buffer(a)[1 + $V]",
    "vouched function": reading("int(os.environ['N'])", "os.environ['N'] = '$V'")
    + "\nimport numba_lto\nnumba_lto.register_key(f, lambda f: os.environ['N'])",
}

# What these read is outside the program, whose text is the same for both values of $V.
_OUTSIDE = "os.environ['N'] = '$V'\nopen('n.txt', 'w').write('$V')\n"
IMPURE_EXTENSIONS = {
    name: reading(value, _OUTSIDE + before)
    for name, (value, before) in {
        "environment": ("int(os.environ['N'])", ""),
        "getenv": ("int(get('N'))", "get = os.getenv"),
        "file": ("int(open('n.txt').read())", ""),
        "NumPy's file": ("float(np.loadtxt('n.txt'))", ""),
        "path": ("int(path.read_text())", "import pathlib\npath = pathlib.Path('n.txt')"),
        "import": ("get()", "def get():\n import os\n return int(os.getenv('N'))"),
        "computed name": (
            "int(getattr(get, '__glob' + E)['os'].getenv('N'))",
            "E, get = 'als__', lambda: 0",
        ),
        "globals": ("int(globals()['os'].getenv('N'))", ""),
        "property": (
            "settings.n",
            "class S:\n n = property(lambda self: int(os.getenv('N')))\nsettings = S()",
        ),
        "memo": ("get()", "get = functools.cache(lambda: int(os.getenv('N')))"),
        "annotation": ("S.__annotations__['n']", "class S:\n n: int(os.getenv('N'))"),
        "docstring": ("int(get.__doc__)", "def get(): pass\nget.__doc__ = os.getenv('N')"),
        "CPU function": ("get.py_func()", "get = numba.njit(lambda: float(np.loadtxt('n.txt')))"),
    }.items()
} | {
    "file to link": "g = cuda.declare_device('f', 'f4(f4)', abi='c')\n"
    "open('f.cu', 'w').write(source('x + $V').data)\nread = cuda.cudadrv.linkable_code.LinkableCode"
    + INTRINSIC.format(
        "context.active_code_library.add_linking_file(read.from_path('f.cu')) or args[0]"
    )
    + "def kernel(a): a[0] = g(f(a[1]))",
    "used within Numba": FIRST
    + "if $V: lower(math.tan, types.float64)(first)\n"
    + "SIGNATURE = 'void(complex128[::1])'\nimport cmath\ndef kernel(a): a[0] = cmath.tanh(a[1])",
}


# numba-cuda-mlir has the same decorators, which it must be told where to register.
MLIR_HEAD = """
import enum, functools, math, operator, os, types as python_types
import numba, numpy as np
from numba_cuda_mlir import cuda, extending as stock, types
from numba_cuda_mlir._mlir.dialects import arith
typed = {"typing_registry": stock.typing_registry}
extending = python_types.SimpleNamespace(
    intrinsic=stock.intrinsic,
    overload=functools.partial(stock.overload, **typed),
    overload_method=functools.partial(stock.overload_method, **typed),
    register_jitable=functools.partial(stock.register_jitable, **typed),
)
""" + HEAD[HEAD.index("f4, device") :]
STRUCT = """
from numba_cuda_mlir.cuda.experimental import struct
S = struct([("a", pick(f4, types.int32)), ("b", f4)], name="S")
"""
MLIR_PROVEN = {
    name: (PROVEN | PURE_EXTENSIONS)[name]
    for name in (
        *("kernel name", "target", "launch bounds", "line numbers", "shadowed builtin"),
        *("callee code", "declared link", "callee link", "overload's code"),
        *("overload's global", "overload's choice", "dict", "helper", "object", "dataclass"),
        *("earlier overload added", "two alike", "method", "register_jitable", "vouched function"),
    )
} | {
    "intrinsic": """
@extending.intrinsic
def f(typing, x):
    def lower(builder, target, args, kwargs):
        value = builder.load_var(args[0])
        builder.store_var(target, arith.negf(value) if $V else value)
    return x(x), lower
stock.refresh_registries()"""
    + CALL,
    "struct made in a kernel": STRUCT + "def kernel(a):\n s = S()\n s.a = a[1]\n a[0] = s.a",
}
MLIR_IMPURE = {
    name: IMPURE_EXTENSIONS[name] for name in ("environment", "file", "property", "memo")
}
