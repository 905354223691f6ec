"""Edit small projects at random. A cached build must always equal an uncached one."""

import json
import os
import random

import pytest
from support import finish, start_python

pytestmark = pytest.mark.slow

FILES = {
    "main.py": """
import collections, enum, math, os
import numpy as np
from {host} import cuda, types
from . import helpers, settings
from .helpers import middle

HERE = os.path.dirname(__file__)
Pair = collections.namedtuple("Pair", {fields})
class Mode(enum.IntEnum):
    A = {enum}
GLOBAL, SCALAR, TUPLE, PAIR = {constant}, np.{scalar}, (1, ({nested}, 2)), Pair(1.5, 2.5)
TABLE = np.array([1, {element}, 3], np.float32)
CAST, DTYPE, FUNCTION, UFUNC = types.{cast}, np.{dtype}, math.{math}, np.{ufunc}
INDEX = cuda.{index}
f = cuda.declare_device("f", "float32(float32)")
g = cuda.declare_device("g", "float32(float32)", link=os.path.join(HERE, "{declared}.cu"))
SIGNATURE = "void({argument}[::1])"

def make(captured):
    @cuda.jit(link=[os.path.join(HERE, "f.cu")], {option})
    def kernel(a):
        a[0] = a[1] * GLOBAL + SCALAR * a[2] + TUPLE[1][0] * a[3] + PAIR.x * a[4] / a[5]
        a[1] = Mode.A.value * a[6] + captured * a[7] + settings.inner.VALUE * a[8] + {body}
        a[2] = TABLE[int(a[9])] + CAST(a[10]) + DTYPE(a[11]) + FUNCTION(a[12]) + UFUNC(a[13])
        a[3] = middle(a[14]) + helpers.eager(a[15]) + f(a[16]) + g(a[17])
        a[4] = INDEX(1)
    return kernel
kernel = make({closure})
""",
    "helpers.py": """
from {host} import cuda
from . import deep
@cuda.jit(device=True)
def middle(x, default={default}):
    return deep.leaf(x) * default
@cuda.jit("{eager}(float32)", device=True)
def eager(x):
    return x * 3
""",
    "deep.py": """
from {host} import cuda
DEEP = {deep_global}
@cuda.jit(device=True)
def leaf(x):
    return x * DEEP + {deep_body}
""",
    "settings.py": "import types\ninner = types.ModuleType('inner')\ninner.VALUE = {attribute}\n",
    "f.cu": '#include "k.cuh"\nextern "C" __device__ int f(float* r, float x) '
    "{{ *r = x * K + {source}; return 0; }}\n",
    "k.cuh": '#include "inner.cuh"\n#define K ({header} + INNER)\n',
    "inner.cuh": "#define INNER {inner_header}\n",
    "g.cu": 'extern "C" __device__ int g(float* r, float x) {{ *r = x * {g}; return 0; }}\n',
    "h.cu": 'extern "C" __device__ int g(float* r, float x) {{ *r = x - 9; return 0; }}\n',
}
NUMBERS = ["3", "5", "7"]
CHOICES = {
    **dict.fromkeys(["enum", "nested", "element", "closure", "body", "default"], NUMBERS),
    **dict.fromkeys(["deep_global", "deep_body", "attribute", "source", "header"], NUMBERS),
    **dict.fromkeys(["inner_header", "g"], NUMBERS),
    "constant": ["3.0", "5.0", "3  "],
    "fields": ['"x y"', '"y x"'],
    "scalar": ["float32(3)", "float64(3)", "float32(5)"],
    "cast": ["int32", "int16"],
    "dtype": ["int32", "uint8"],
    "math": ["floor", "trunc"],
    "ufunc": ["sin", "cos"],
    "index": ["grid", "gridsize"],
    "declared": ["g", "h"],
    "argument": ["float32", "float64"],
    "option": ["lto=True", "lto=False", "fastmath=True"],
    "eager": ["float32", "int32  "],
}
BUILD_ALL = """
import hashlib, importlib, json, sys, numba_lto
numba_lto.enable()
results = []
for name in sys.argv[1:]:
    main = importlib.import_module(f"{name}.main")
    before = numba_lto.stats()
    cubin = numba_lto.build(main.kernel, main.SIGNATURE, "sm_90").cubin
    results.append([hashlib.sha256(cubin).hexdigest(), numba_lto.stats() == before])
print(json.dumps(results))
"""


def write(folder, state, host):
    folder.mkdir(exist_ok=True)
    for name, template in FILES.items():
        (folder / name).write_text(template.format(**state, host=host))
        os.utime(folder / name, (1e9, 1e9))  # and most edits keep the size too


@pytest.mark.parametrize("host", ["numba", pytest.param("numba_cuda_mlir", marks=pytest.mark.long)])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_cached_builds_match_uncached_ones(tmp_path, seed, host):
    """Each project gets one kind of edit, so that no other edit can hide a missed one."""
    pytest.importorskip(host)
    chance = random.Random(seed)
    kinds = list(CHOICES)[seed::2]
    if host == "numba_cuda_mlir":  # it calls a device function without regard to its signature
        kinds = [kind for kind in kinds if kind != "eager"]
    states = {kind: {k: chance.choice(v) for k, v in CHOICES.items()} for kind in kinds}

    def build(*modes):
        for kind, state in states.items():
            write(tmp_path / f"edit_{kind}", state, host)
        names = [f"edit_{kind}" for kind in kinds]
        environment = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": str(chance.randrange(999))}
        processes = [
            start_python(BUILD_ALL, *names, NUMBA_LTO_CACHE=m, **environment) for m in modes
        ]
        return [dict(zip(kinds, json.loads(finish(p)), strict=True)) for p in processes]

    original = {kind: state[kind] for kind, state in states.items()}
    (first,) = build("on")
    for kind, state in states.items():
        state[kind] = chance.choice([value for value in CHOICES[kind] if value != state[kind]])
    cached, uncached = build("on", "off")
    assert cached == uncached
    assert [kind for kind in kinds if cached[kind][0] == first[kind][0]] == []

    for kind, state in states.items():
        state[kind] = original[kind]
    assert build("on") == [{kind: [digest, True] for kind, (digest, _) in first.items()}]
