"""Seeded pairs of a declaration and a definition, about half of them wrong on purpose.

The definition notes each scalar that it receives and returns constants. The kernel stores both.
`python prototype_pairs.py FIRST END` launches the pairs with those seeds, and prints what happened.
"""

import dataclasses
import json
import random
import sys
import traceback
import warnings

import numpy as np
from cuda.bindings import nvrtc
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic
from numba.cuda.vector_types import vector_types

import numba_lto
from numba_lto.host.numba_cuda import targets

SIGNATURE = "void(float64[::1])"
# Numba's name: the C++ type, the stem of its vector types, and what must match.
SCALARS = {
    "boolean": ("bool", None, "i1"),
    "int8": ("signed char", "char", "i1"),
    "uint8": ("unsigned char", "uchar", "i1"),
    "int16": ("short", "short", "i2"),
    "uint16": ("unsigned short", "ushort", "i2"),
    "float16": ("__half", None, "i2"),
    "int32": ("int", "int", "i4"),
    "uint32": ("unsigned", "uint", "i4"),
    "int64": ("long long", "longlong", "i8"),
    "uint64": ("unsigned long long", "ulonglong", "i8"),
    "float32": ("float", "float", "f4"),
    "float64": ("double", "double", "f8"),
}
BY_ADDRESS = {"pointer": "{}*", "reference": "const {}&", "address": "{}*"}
# What else a right function may take for a pointer. It casts that back.
IDIOMS = ("void*", "const char*", "struct Opaque*", "Several<{}>*", "{} (*)[3]")
BY_VALUE = ("struct", "vector", "complex")


@intrinsic
def pointer_to(typing, value):
    def generate(context, builder, signature, arguments):
        return cgutils.alloca_once_value(builder, arguments[0])

    return types.CPointer(value)(value), generate


@intrinsic
def address_of(typing, value):
    def generate(context, builder, signature, arguments):
        place = cgutils.alloca_once_value(builder, arguments[0])
        return builder.ptrtoint(place, context.get_value_type(types.int64))

    return types.int64(value), generate


@dataclasses.dataclass
class Value:
    """A parameter or a result. "fields" is a tuple that C++ takes as separate scalars."""

    form: str
    scalars: list[str]
    numbers: list[float]
    alignment: int = 0
    idiom: str = ""

    def numba_type(self):
        kinds = [getattr(types, name) for name in self.scalars]
        if self.form == "vector":
            return vector_types[f"{self.scalars[0]}x{len(kinds)}"]
        if self.form == "complex":
            return types.complex64 if kinds[0] == types.float32 else types.complex128
        if self.form in BY_ADDRESS:
            return types.int64 if self.form == "address" else types.CPointer(kinds[0])
        return kinds[0] if self.form == "scalar" else types.Tuple(kinds)

    def python(self):
        pairs = zip(self.scalars, self.numbers, strict=True)
        items = ", ".join(f"types.{name}({number})" for name, number in pairs)
        if self.form == "vector":
            return f"cuda.{self.numba_type()}({items})"
        if self.form == "complex":
            return f"types.{self.numba_type()}(complex({items}))"
        if self.form in BY_ADDRESS:
            return f"{'address_of' if self.form == 'address' else 'pointer_to'}({items})"
        return items if self.form == "scalar" else f"({items},)"

    def python_parts(self, name):
        places = {"scalar": [""], "vector": [".x", ".y", ".z", ".w"], "complex": [".real", ".imag"]}
        places = places.get(self.form, [f"[{index}]" for index in range(len(self.scalars))])
        return [name + place for place in places[: len(self.scalars)]]

    def cxx(self, name):
        """What must be defined first, the type, and an expression for each scalar of `name`."""
        names = [SCALARS[scalar][0] for scalar in self.scalars]
        if self.idiom:
            return "", f"Same<{self.idiom.format(names[0])}>", [f"*({names[0]}*){name}"]
        if self.form not in BY_VALUE:
            is_pointer = self.form in ("pointer", "address")
            return "", BY_ADDRESS.get(self.form, "{}").format(names[0]), ["*" * is_pointer + name]
        stem = SCALARS[self.scalars[0]][1]
        if self.form != "struct" and stem and len(set(names)) == 1:
            return "", f"{stem}{len(names)}", [f"{name}.{axis}" for axis in "xyzw"[: len(names)]]
        fields = " ".join(f"{kind} m{index};" for index, kind in enumerate(names))
        aligned = f"alignas({self.alignment}) " if self.alignment else ""
        members = [f"{name}.m{index}" for index in range(len(names))]
        return f"struct {aligned}T_{name} {{ {fields} }};\n", f"T_{name}", members


def draw_number(rng, scalar):
    if scalar == "boolean":
        return 1
    if scalar.startswith("float"):
        return rng.randrange(-400, 400) + 0.5
    bits = min(8 * size_of(scalar), 50)
    magnitude = rng.randrange(1 << (bits - 2), 1 << (bits - 1))
    return magnitude * (2 if scalar.startswith("u") else rng.choice([1, -1]))


def draw_value(rng, forms):
    form, alignment = rng.choice(forms), 0
    if form == "vector":
        scalar = rng.choice([name for name, (_, stem, _) in SCALARS.items() if stem])
        # The 64-bit vectors of four are deprecated in CUDA 13.
        scalars = [scalar] * rng.randint(1, 3 if scalar.endswith("64") else 4)
    elif form == "complex":
        scalars = [rng.choice(["float32", "float64"])] * 2
    elif form in ("struct", "fields"):
        wide = [name for name in SCALARS if size_of(name) >= 4]
        scalars = rng.choices(
            rng.choice([wide, list(SCALARS)]), k=rng.choice([1, 2, 2, 3, 4, 5, 9])
        )
        alignment = rng.choice([0, 0, 0, 8, 16, 32])
    else:
        scalars = [rng.choice([name for name in SCALARS if form == "scalar" or name != "boolean"])]
    idiom = rng.choice(IDIOMS) if form == "pointer" and rng.random() < 0.5 else ""
    return Value(form, scalars, [draw_number(rng, scalar) for scalar in scalars], alignment, idiom)


class Pair:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.seed, self.abi, self.lto = seed, rng.choice(["numba", "c"]), rng.random() < 0.5
        self.linked_as = rng.choice(["source", "LTOIR"] * 4 + ["namespace", "PTX", "cubin"])
        self.is_for_older_gpu = rng.random() < 0.3
        structs = list(BY_VALUE) * 2 if rng.random() < 0.65 else []
        forms = ["scalar", "scalar", "fields", "pointer", *BY_ADDRESS, *structs]
        self.arguments = [draw_value(rng, forms) for _ in range(rng.randint(1, 4))]
        self.result = draw_value(rng, ["scalar", *structs[:3]]) if rng.random() < 0.85 else None
        values = [*self.arguments, *filter(None, [self.result])]
        self.wanted = [number for value in values for number in value.numbers]
        self.has_struct = any(value.form in BY_VALUE for value in values)
        parameters = []
        for value in self.arguments:
            pairs = zip(value.scalars, value.numbers, strict=True)
            apart = [Value("scalar", [scalar], [number]) for scalar, number in pairs]
            parameters += apart if value.form == "fields" else [dataclasses.replace(value)]
        result, abi = self.result and dataclasses.replace(self.result), self.abi
        self.mistake = self._draw_mistake(rng, parameters) if rng.random() < 0.5 else None
        if self.mistake == "ABI":
            abi = "c" if abi == "numba" else "numba"
        elif self.mistake == "one more":
            parameters.insert(rng.randint(0, len(parameters)), Value("scalar", ["float64"], [1]))
        elif self.mistake == "one less":
            parameters.pop(rng.randrange(len(parameters)))
        elif self.mistake == "reference for a value":
            next(p for p in parameters if is_int64(p)).form = "reference"
        elif self.mistake == "pointee":
            value = next(p for p in parameters if points_to_numbers(p))
            others = ["int16", "int32", "int64", "float32", "float64"]
            old = size_of(value.scalars[0])
            value.scalars = [rng.choice([name for name in others if size_of(name) != old])]
        elif self.mistake == "order of fields":
            value = next(p for p in parameters if is_lopsided(p))
            value.scalars = value.scalars[::-1]
        elif self.mistake:
            by_value = [p for p in parameters if p.form not in BY_ADDRESS]
            value = result if self.mistake == "result" else rng.choice(by_value)
            value.scalars, index = [*value.scalars], rng.randrange(len(value.scalars))
            others = ["int16", "int32", "int64", "float32", "float64"]
            old = SCALARS[value.scalars[index]][2]
            value.scalars[index] = rng.choice([name for name in others if SCALARS[name][2] != old])
        self.source = self._definition(abi, parameters, result)

    def _draw_mistake(self, rng, parameters):
        possible = {"ABI": True, "one more": True, "one less": True}
        by_value = any(p.form not in BY_ADDRESS for p in parameters)
        if self.linked_as in ("source", "namespace"):  # the others do not show the types
            possible["result"] = self.result
            possible["reference for a value"] = any(map(is_int64, parameters))
            possible["order of fields"] = any(map(is_lopsided, parameters))
            if any(map(points_to_numbers, parameters)) and rng.random() < 0.6:
                return "pointee"
            possible["type"] = possible["another type"] = possible["a third type"] = by_value
        elif self.linked_as == "LTOIR" and not self.has_struct:  # whose padding it does not show
            possible["result"] = self.result and self.abi == "c"
            possible["type"] = possible["another type"] = possible["a third type"] = by_value
        return rng.choice([mistake for mistake, can in possible.items() if can])

    def _definition(self, abi, parameters, result):
        structs, declared, seen = "", [], []
        for index, value in enumerate(parameters):
            struct, kind, parts = value.cxx(f"p{index}")
            structs, declared, seen = (
                structs + struct,
                [*declared, f"{kind} p{index}"],
                seen + parts,
            )
        is_half = any("float16" in v.scalars for v in (*parameters, *filter(None, [result])))
        scalars = [scalar for value in parameters for scalar in value.scalars]
        body = [
            f"seen[{index}] = {'(float)' * (scalar == 'float16')}{part};"
            for index, (scalar, part) in enumerate(zip(scalars, seen, strict=True))
        ]
        returned = "void"
        if result:
            struct, returned, parts = result.cxx("r")
            structs += struct
            body.append(f"{returned} r;")
            for scalar, part, number in zip(result.scalars, parts, result.numbers, strict=True):
                body.append(f"{part} = ({SCALARS[scalar][0]}){float(number)};")
            body.append("return r;" if abi == "c" else "*out = r;")
        if abi == "numba":
            declared, returned, body = [f"{returned}* out", *declared], "int", [*body, "return 0;"]
        function = f'extern "C" __device__ {returned} f({", ".join(declared)}) {{\n  '
        function += "\n  ".join(body) + "\n}\n"
        return (
            "#include <cuda_fp16.h>\n" * is_half
            + "template <class T> using Same = T;\n"
            + "template <class T> struct Several { T a, b[4]; };\n"
            + f"{structs}static __device__ double seen[64];\n"
            + 'extern "C" __device__ double received(int index) { return seen[index]; }\n'
            + (f"namespace inner {{ {function} }}\n" if self.linked_as == "namespace" else function)
        )

    @property
    def signature(self):
        result = self.result.numba_type() if self.result else types.void
        return result(*(value.numba_type() for value in self.arguments))

    @property
    def kernel_text(self):
        count = sum(len(value.scalars) for value in self.arguments)
        parts = [f"received({index})" for index in range(count)]
        parts += self.result.python_parts("result") if self.result else []
        lines = [f"result = f({', '.join(value.python() for value in self.arguments)})"]
        lines += [f"v{index} = {part}" for index, part in enumerate(parts)]
        lines += [f"out[{index}] = v{index}" for index in range(len(parts))]
        return "\n    ".join(["def kernel(out):", *lines])

    def kernel(self, arch):
        link = cuda.CUSource(self.source, "f.cu")
        if self.linked_as in ("PTX", "cubin", "LTOIR"):
            is_older = self.is_for_older_gpu and self.linked_as != "cubin"
            link = prebuilt(self.source, self.linked_as, "sm_75" if is_older else arch)
        scope = dict(globals())
        scope["f"] = cuda.declare_device("f", self.signature, abi=self.abi)
        scope["received"] = cuda.declare_device("received", "float64(int32)", abi="c")
        exec(self.kernel_text, scope)
        return cuda.jit(lto=self.lto, link=[link])(scope["kernel"])

    def fault(self, refusal, got=None):
        """What is wrong with this outcome, with all that is needed to see why."""
        if refusal and not (self.mistake or self._is_excused(str(refusal))):
            problem = f"a matching pair was refused: {refusal}"
        elif self.mistake and not refusal:
            problem = f"it linked, although it has a mistake ({self.mistake})"
        elif got is not None and got != self.wanted:
            problem = f"wrong values\n  got    {got}\n  wanted {self.wanted}"
        else:
            return None
        return self.describe(problem)

    def _is_excused(self, refusal):
        """Whether a struct that has the declared fields still does not match, or may not."""
        if "receives the result" in refusal:
            return self.result.alignment  # it is then larger than the tuple
        # In prebuilt code, padding cannot be told from more fields.
        is_prebuilt = self.linked_as not in ("source", "namespace")
        is_padded = any(map(has_padding, filter(None, [*self.arguments, self.result])))
        return self.has_struct and ("registers" in refusal or (is_prebuilt and is_padded))

    def describe(self, problem):
        return (
            f"seed {self.seed}: {problem}\ndeclared {self.signature}, abi={self.abi}, "
            f"lto={self.lto}, linked as {self.linked_as}\n{self.source}{self.kernel_text}\n"
        )


def is_int64(value):
    return value.form == "scalar" and value.scalars[0].endswith("int64")


def size_of(scalar):
    return int(SCALARS[scalar][2][1])


def has_padding(value):
    sizes = {size_of(scalar) for scalar in value.scalars}
    return value.form == "struct" and (value.alignment or len(sizes) > 1)


def points_to_numbers(value):
    is_typed = value.form in ("pointer", "reference") and "{}" in (value.idiom or "{}")
    return is_typed and size_of(value.scalars[0]) > 1


def is_lopsided(value):
    classes = [SCALARS[scalar][2] for scalar in value.scalars]
    return value.form == "struct" and classes != classes[::-1]


def prebuilt(text, kind, arch):
    """C++ as "PTX", a "cubin" or "LTOIR"."""
    folders = [f"-I{folder}" for folder in targets.TOOLKIT.environment().toolkit_include_dirs]
    flags = [f"-arch={arch}", "-rdc=true", *folders]
    flags += ["-dlto"] * (kind == "LTOIR")
    program = nvrtc.nvrtcCreateProgram(text.encode(), b"f.cu", 0, [], [])[1]
    assert not nvrtc.nvrtcCompileProgram(program, len(flags), [*map(str.encode, flags)])[0], text
    code = b" " * getattr(nvrtc, f"nvrtcGet{kind.upper()}Size")(program)[1]
    getattr(nvrtc, f"nvrtcGet{kind.upper()}")(program, code)
    if kind == "PTX":
        return cuda.PTXSource(code.rstrip(b"\0"), "f.ptx")
    return cuda.Cubin(code, "f.cubin") if kind == "cubin" else cuda.LTOIR(code, "f.ltoir")


def launch(pair):
    out = cuda.to_device(np.zeros(len(pair.wanted)))
    arch = "sm_{}{}".format(*cuda.get_current_device().compute_capability)
    try:
        pair.kernel(arch)[1, 1](out)
    except numba_lto.PrototypeError as refusal:
        return "refused", pair.fault(refusal)
    return "ran", pair.fault(None, out.copy_to_host().tolist())


def main(first, end):
    """Prints a line for each pair. Stops at an error, after which the context may be unusable."""
    numba_lto.enable()
    warnings.simplefilter("ignore")
    for seed in range(first, end):
        pair = Pair(seed)
        try:
            outcome, fault = launch(pair)
        except Exception:
            outcome, fault = "failed", pair.describe(traceback.format_exc())
        print(json.dumps([outcome, fault]), flush=True)
        if outcome == "failed":
            break


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
