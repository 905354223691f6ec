"""Things that a program can change between two kernels, each as the code before and the change.

The code defines `g`, which both kernels call directly and through one device function. It follows
a head from front_end_reads.py.
"""

from front_end_reads import BOX, FIRST, INTRINSIC, NARROW_EXP

STUB = "def g(x): raise NotImplementedError\n"
SETTINGS = "class S:\n n = 3\n def get(self): return N\n p = property(get)\nN, s = 3, S()"


def captured(value, before, options=""):
    """The overload reads the value while it is typed."""
    typer = f"def _(x):\n n = f4({value})\n return lambda x: x * n"
    return f"{before}\n{STUB}@extending.overload(g{options})\n{typer}"


def tangent(call="math.tan(x)"):
    return f"g = cuda.jit(device=True, inline='always')(lambda x: {call})"


VALUES = {
    "global": ("N = 3\ng = device(lambda x: x * N)", "N = 5"),
    "array": ("T = np.ones(4, 'f4')\ng = device(lambda x: x * T[1])", "T[:] = 5"),
    "default": ("def g(x, n=3): return x * n\ng = device(g)", "g.py_func.__defaults__ = (5,)"),
    "inlined default": (
        "def g(x, n=3): return x * n\ng = cuda.jit(device=True, inline='always')(g)",
        "g.py_func.__defaults__ = (5,)",
    ),
    "options": ("g = device(lambda x: math.sin(x) / x)", "g.targetoptions['fastmath'] = True"),
    "code": ("g = device(lambda x: x * 3)", "g.py_func.__code__ = (lambda x: x * 5).__code__"),
    "nested table": (captured("T['a'][0]['b']", "T = {'a': [{'b': 3}]}"), "T['a'][0]['b'] = 5"),
    "namespace": (captured("s.n", "s = python_types.SimpleNamespace(n=3)"), "s.n = 5"),
    "object": (captured("s.n", SETTINGS), "s.n = 5"),
    "slots": (captured("s.n", "class S: __slots__ = 'n'\ns = S()\ns.n = 3"), "s.n = 5"),
    "class": (captured("S.n", SETTINGS), "S.n = 5"),
    "subclass": (captured("T().n", SETTINGS + "\nclass T(S): pass"), "T.n = 5"),
    "method's global": (captured("s.get()", SETTINGS), "N = 5"),
    "method": (captured("s.get()", SETTINGS), "S.get = lambda self: 5"),
    "property": (captured("s.p", SETTINGS), "N = 5"),
    "bound method": (captured("get()", SETTINGS + "\nget = s.get"), "N = 5"),
    "partial": (captured("get()", "T = [3]\nget = functools.partial(sum, T)"), "T[0] = 5"),
    "mutable default": (captured("get()", "T = [3]\ndef get(t=T): return t[0]"), "T[0] = 5"),
    "set": (captured("3 if 1 in T else 5", "T = {1}"), "T.clear()"),
    "enum's member": (captured("E.A.n", "class E(enum.Enum): A = 1\nE.A.n = 3"), "E.A.n = 5"),
    "attached": (captured("h.n", "h = device(lambda: 0)\nh.n = 3"), "h.n = 5"),
    "print options": (
        captured("len(str(T))", "T = np.array([1 / 3])"),
        "np.set_printoptions(precision=2)",
    ),
    "jitable": ("N = 3\ng = extending.register_jitable(lambda x: x * N)", "N = 5"),
    "inlined overload": (
        f"N = 3\n{STUB}extending.overload(g, inline='always')(lambda x: lambda x: x * N)",
        "N = 5",
    ),
    "overloaded method": (
        "N = 3\n@extending.overload_method(types.Float, 'scaled')\n"
        "def _(x):\n n = N\n return lambda x: x * n\n" + tangent("x.scaled()"),
        "N = 5",
    ),
    "vouched": (
        captured("float(os.environ['N'])", "os.environ['N'] = '3'")
        + "\nimport numba_lto\nnumba_lto.register_key(g, lambda _: os.environ['N'])",
        "os.environ['N'] = '5'",
    ),
    "second overload": (
        STUB + "extending.overload(g)(lambda x: lambda x: x * 3)",
        "extending.overload(g)(lambda x: lambda x: x * 5)",
    ),
}
NUMBA_VALUES = {
    "namedtuple": (
        "T = collections.namedtuple('T', 'w')(np.ones(4, 'f4'))\ng = device(lambda x: T.w[int(x)])",
        "T.w[:] = 5",
    ),
    "intrinsic": (
        "N = [3]" + INTRINSIC.format("builder.fmul(args[0], args[0].type(N[0]))") + "g = f",
        "N[0] = 5",
    ),
    "lowering": (
        f"N = 3\n{STUB}extending.type_callable(g)(lambda context: lambda x: x)\n"
        "extending.lower_builtin(g, f4)(lambda c, builder, s, a: builder.fmul(a[0], a[0].type(N)))",
        "N = 5",
    ),
    "typing": (
        f"T = f4\n{STUB}extending.type_callable(g)(lambda context: lambda x: T)\n"
        "extending.lower_builtin(g, f4)(lambda c, b, s, a: c.cast(b, a[0], f4, s.return_type))",
        "T = types.int8",
    ),
    "data model": (BOX + "g = device(lambda x: Box(x).x)", "FIELD = types.float64"),
}
# These change the host, and so all later kernels.
NUMBA_HOST = {
    "template": (
        tangent("math.exp(x * 0.1)") + NARROW_EXP,
        "registry.register_global(math.exp)(Narrow)",
    ),
    "lowering of the host's": (tangent() + FIRST, "lower(math.tan, f4)(first)"),
    "lowering within the host": (
        "import cmath\n" + tangent("cmath.tanh(complex(1.0, x)).real") + FIRST,
        "lower(math.tan, types.float64)(first)",
    ),
    "cast": (
        tangent("f4(types.int16(x))"),
        "extending.lower_cast(types.int16, f4)(lambda *_: ir.FloatType()(7))",
    ),
    "typeof": (tangent("x * 0.1"), "extending.typeof_impl.register(float, lambda *_: f4)"),
    "replaced method": (
        tangent("x - 3"),
        "ir.IRBuilder.fsub = lambda self, *a, **k: self.fmul(*a, **k)",
    ),
    "replaced function": (
        "T = np.arange(4.0)\n" + tangent("T[int(x)]") + "\nstock = cgutils.get_item_pointer2",
        "cgutils.get_item_pointer2 = lambda *a, **k: stock(*a, **{**k, 'wraparound': False})",
    ),
    "setting": (
        "T = np.arange(4.0)\n" + tangent("T[int(x)]"),
        "cuda.config.BOUNDSCHECK = 1",
    ),
}
MLIR_HOST = {
    "typeof": (
        "from numba_cuda_mlir.numba_cuda.typing.typeof import typeof_impl\n" + tangent("x * 0.1"),
        "typeof_impl.register(float, lambda *_: f4)",
    ),
    "lowering of the host's": (
        tangent(),
        "@stock.lowering_registry.lower(math.tan, f4)\n"
        "def _(builder, target, args, kwargs):\n"
        " builder.store_var(target, builder.load_var(args[0]))\nstock.refresh_registries()",
    ),
    "replaced function": (tangent("x - f4(3)"), "arith.subf = lambda *a, **k: arith.mulf(*a, **k)"),
}
