"""Run one thread of a kernel on the CPU, from the PTX that the real compilers made of it.

LTO folds most test kernels to a few stores, and this executes whatever is left. Local and shared
memory start as garbage, and an access outside an allocation or off its alignment is an error.
"""

import bisect
import math
import operator
import re
import struct

import numpy as np

from numba_lto.cache import layers
from numba_lto.host import hosts
from numba_lto.kernels import routes
from numba_lto.pipeline.build import build
from numba_lto.pipeline.nvrtc_stage import to_ptx
from numba_lto.pipeline.nvvm_stage import compile_kernel
from numba_lto.toolkit import architectures

FUNCTION = re.compile(
    r"\.(func|entry)\s*(?:\(([^()]*)\))?\s*([\w$]+)\s*(?:\(([^()]*)\))?[^;{]*\{"
    r"(.*?)\n\}\s*(?=\.(?!reg)|\0|\Z)",
    re.DOTALL,
)
VARIABLE = re.compile(
    r"\.(?:global|const|shared|local|param)\s+(?:\.align (\d+)\s+)?\.[a-z]+(\d+)\s+"
    r"(?:\.ptr[^,]*?\s)?([\w$]+)(?:\[(\d*)\])?(?: = \{?([^;}]*))?\s*(?:[;,}]|$)"
)
FLOATS = {16: "e", 32: "f", 64: "d"}
OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "min": min,
    "max": max,
    "mad": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: a * b + c,
    "sqrt": math.sqrt,
    "rcp": lambda a: 1 / a,
    "rsqrt": lambda a: a**-0.5,
    "copysign": lambda a, b: math.copysign(b, a),
    "rem": lambda a, b: (abs(a) % abs(b)) * (-1 if a < 0 else 1),
    "div": lambda a, b: a / b if type(a) is float else abs(a) // abs(b) * (-1 if a * b < 0 else 1),
}
COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
ROUNDINGS = {"rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil, "rni": round}


class ExitError(Exception):
    pass


def modules_of(kernel, arguments):
    """Return the PTX of all that the kernel links, after LTO if it has that, and its name."""
    host, cache = hosts.of(kernel), layers.current()
    argtypes = host.argument_types(kernel, arguments)
    done = routes.provide(host, kernel, argtypes, architectures.of_device((9, 0)), is_launch=False)
    request = done.request
    if request.options.lto:
        modules = [build(request, cache, to_ptx=True).linked.output]
    else:
        own = (
            [request.ir.code]
            if request.ir.code
            else compile_kernel(request, cache, lto=False).images
        )
        sources = (to_ptx(each, request, cache) for each in request.inputs)
        modules = [each.data for each in (*own, *sources)]
    return [module.decode() for module in modules], done.lowered.entry_name


def launch(kernel, *arguments):
    Machine(*modules_of(kernel, arguments)).launch(kernel, *arguments)


def decoded(bits, kind):
    width = int(kind[1:]) if kind != "pred" else 1
    bits &= (1 << width) - 1
    if kind[0] == "f":
        return struct.unpack(FLOATS[width], bits.to_bytes(width // 8, "little"))[0]
    return bits - (bits >> width - 1 << width) if kind[0] == "s" else bits


def encoded(value, kind):
    if kind[0] == "f":
        with np.errstate(over="ignore"):
            return int.from_bytes(np.dtype(FLOATS[int(kind[1:])]).type(value).tobytes(), "little")
    return decoded(int(value), kind)


class Machine:
    def __init__(self, modules, entry):
        self.entry, self.functions, self.symbols = entry, {}, {}
        self.starts, self.blocks, self.local = [], [], set()
        for module in modules:
            text = re.sub(r"//.*|\.loc\b.*|\.pragma.*", "", module)
            for _, result, name, parameters, body in FUNCTION.findall(text):
                body = re.sub(r"(?m)^\s*[{}]|;\s*\}|(?<=\n)([\w$]+:)", r";\1;", body)
                lines = [" ".join(line.split()) for line in body.split(";") if line.strip()]
                self.functions[name] = result, parameters, lines
                self.symbols[name] = self.allocate(1)
            self.declare(FUNCTION.sub("", text), self.symbols)

    def allocate(self, size, data=None):
        self.starts.append(
            (self.starts[-1] + len(self.blocks[-1]) + 511 & -256) if self.starts else 1 << 20
        )
        self.blocks.append(bytearray(b"\xab" * size) if data is None else data)
        return self.starts[-1]

    def declare(self, text, symbols):
        for match in VARIABLE.finditer(text):
            _, bits, name, count, initial = match.groups()
            width = int(bits) // 8
            data = bytearray(
                (b"\0" if match[0].startswith((".global", ".const")) else b"\xab")
                * width
                * int(count or 1)
            )
            for index, item in enumerate(initial.split(",") if initial else ()):
                number = self.value(
                    item.strip().removeprefix("generic(").removesuffix(")"), symbols
                )
                data[index * width : (index + 1) * width] = (number % (1 << 8 * width)).to_bytes(
                    width, "little"
                )
            symbols[name] = self.allocate(0, data)
            if match[0].startswith(".local"):
                self.local.add(symbols[name])
        return [match[3] for match in VARIABLE.finditer(text)]

    def memory(self, address, size, alignment=1):
        index = bisect.bisect(self.starts, address) - 1
        offset = address - self.starts[index]
        assert index >= 0 and offset + size <= len(self.blocks[index]), "an access is out of bounds"
        assert address % alignment == 0, "an access is misaligned"
        return memoryview(self.blocks[index])[offset : offset + size]

    def value(self, word, names):
        if word in names or word in self.symbols:
            return names[word] if word in names else self.symbols[word]
        if word.startswith("%"):
            return 1 if word.startswith(("%ntid", "%nctaid")) else 0 if "id." in word else -0x5455
        return int(word[2:], 16) if word[:2] in ("0f", "0d") else int(word.removesuffix("U"), 0)

    def launch(self, kernel, *arguments):
        words = []
        for each in arguments:
            if not isinstance(each, np.ndarray):
                words.append(np.asarray(each).tobytes())
                continue
            data = self.allocate(0, memoryview(each.reshape(-1).view(np.uint8)))
            if "mlir" in type(kernel).__module__:
                unit = 1 if each.dtype.names else each.itemsize
                parts = data, data, 0, *each.shape, *(stride // unit for stride in each.strides)
            else:
                parts = 0, 0, each.size, each.itemsize, data, *each.shape, *each.strides
            words += [struct.pack("q", part) for part in parts]
        try:
            self.call(self.entry, words)
        except ExitError:
            return

    def call(self, name, arguments):
        result, parameters, lines = self.functions[name]
        names = {}
        for parameter, data in zip(self.declare(parameters, names), arguments, strict=True):
            names[parameter] = self.allocate(0, bytearray(data))
        returned, at = self.declare(result, names), 0
        labels = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
        while (line := lines[at]) != "ret":
            at += 1
            if line.startswith("@"):
                guard, line = line.split(" ", 1)
                if bool(self.value(guard.lstrip("@!"), names) & 1) == ("!" in guard):
                    continue
            if line == "ret":
                break
            if line.startswith("bra"):
                at = labels[line.split()[1]]
            elif line.startswith("."):
                self.declare(line, names)
            elif ":" not in line:
                self.execute(line, names)
        return [self.block(names[each]) for each in returned]

    def block(self, address):
        return self.blocks[self.starts.index(address)]

    def execute(self, line, names):
        opcode, _, rest = line.partition(" ")
        name, *marks = opcode.split(".")
        if name == "call":
            result, callee, given = re.match(
                r"(?:\((.*?)\), )?([\w$%]+)(?:, \((.*?)\))?", rest
            ).groups()
            if callee.startswith("%"):
                callee = next(key for key, at in self.symbols.items() if at == names[callee])
            given = [self.block(names[each]) for each in re.findall(r"\w+", given or "")]
            for data in self.call(callee, given) if callee != "vprintf" else ():
                names[result] = self.allocate(0, data)
            return
        if name in ("exit", "bar", "barrier"):
            if name == "exit":
                raise ExitError
            return
        operands = re.findall(r"\{[^}]*\}|[^, ]+", rest)
        kind = marks[-1] if marks else None
        if name in ("ld", "st"):
            self.access(name, kind, *(operands if name == "ld" else operands[::-1]), names)
        elif name == "mov" and "{" in rest:
            parts = re.findall(r"[%\w]+", operands["{" in operands[1]])
            width = int(kind[1:]) // len(parts)
            if "{" in operands[0]:
                whole = self.value(operands[1], names)
                names.update((part, whole >> width * n) for n, part in enumerate(parts))
            else:
                halves = (self.value(part, names) % (1 << width) for part in parts)
                names[operands[0]] = sum(half << width * n for n, half in enumerate(halves))
        elif name == "shfl":  # the thread is alone in its warp
            given = self.value(operands[1], names), 0
            names.update(zip(operands[0].split("|"), given, strict=False))
        elif name == "atom":
            names[operands[0]] = 0  # only the hosts' own note of an exception uses one
        else:
            given = [self.value(word, names) for word in operands[1:]]
            names[operands[0]] = self.compute(name, marks, kind, given)

    def access(self, name, kind, registers, place, names):
        base, _, offset = place.strip("[]").partition("+")
        parts, width = re.findall(r"[-%\w$]+", registers), int(kind[1:]) // 8
        address = decoded(self.value(base, names) + int(offset or 0), "u64")
        memory = self.memory(address, width * len(parts), width * len(parts))
        for index, part in enumerate(parts):
            span = slice(index * width, (index + 1) * width)
            if name == "st":
                memory[span] = (self.value(part, names) % (1 << 8 * width)).to_bytes(
                    width, "little"
                )
            else:
                names[part] = int.from_bytes(memory[span], "little", signed=kind[0] == "s")

    def compute(self, name, marks, kind, bits):
        if name in ("mov", "cvta"):
            return bits[0]
        if name == "selp":
            return bits[0] if bits[2] & 1 else bits[1]
        if name == "isspacep":
            start = self.starts[bisect.bisect(self.starts, bits[0]) - 1]
            return (start in self.local) == (kind == "local")
        given, width = (
            [decoded(each, kind) for each in bits],
            int(kind[1:]) if kind != "pred" else 1,
        )
        if name == "cvt":
            rounding = next((ROUNDINGS[mark] for mark in marks if mark in ROUNDINGS), lambda x: x)
            return encoded(rounding(given[0]), marks[-2])
        if name == "setp":
            if any(each != each for each in given):
                return marks[0].endswith("u") or marks[0] == "nan"
            if marks[0] in ("nan", "num"):
                return marks[0] == "num"
            return getattr(operator, COMPARISONS.get(marks[0], marks[0][:2]))(*given)
        if name in ("shl", "shr"):
            count = min(decoded(bits[1], "u32"), width)
            return encoded(given[0] << count if name == "shl" else given[0] >> count, kind)
        if name == "shf":
            both, count = given[1] << 32 | given[0], given[2] & 31
            return encoded(both << count >> 32 if marks[0] == "l" else both >> count, kind)
        if name == "bfe":
            return decoded(given[0] >> bits[1], f"{kind[0]}{bits[2]}")
        if name == "bfi":
            mask = (1 << bits[3]) - 1 << bits[2]
            return given[0] << bits[2] & mask | given[1] & ~mask
        if name == "prmt":
            both = given[1] << 32 | given[0]
            chosen = [
                (both >> 8 * (given[2] >> 4 * n & 7) & 255, given[2] >> 4 * n & 8) for n in range(4)
            ]
            return sum(
                (255 * (b >> 7) if sign else b) << 8 * n for n, (b, sign) in enumerate(chosen)
            )
        if "wide" in marks:
            return given[0] * given[1] + (bits[2] if name == "mad" else 0)
        if "hi" in marks:
            return encoded(given[0] * given[1] >> width, kind)
        return encoded(OPERATIONS[name](*given), kind)
