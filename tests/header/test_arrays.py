"""Objects in arrays and in shared memory."""

import importlib
import random

import machine
import numpy as np
import pytest
from support import forget

import numba_lto

SCENE = numba_lto.Header.from_string("""
struct Vec {
  float x, y, z;
  __device__ Vec& operator+=(Vec v) { x += v.x; y += v.y; z += v.z; return *this; }
};
inline __device__ Vec operator*(Vec v, float s) { return {v.x * s, v.y * s, v.z * s}; }
struct Ball { Vec centre, speed; float mass; };
template <class T> __device__ float mass_at(const T* balls, int i) { return balls[i].mass; }
inline __device__ Ball* second(Ball* balls) { return balls + 1; }
struct alignas(64) Wide { char c; };
inline __device__ int misalignment(Wide* p) { return (size_t)p % 64; }
struct Base { short inherited; };
enum class Colour : unsigned char { red };
class Odd : public Base {
  char secret[3];
 public:
  union { float x; int r; };
  unsigned bits : 3;
  bool flag;
  Colour colour;
  const Ball* pointer;
  Vec corners[2][3];
  static const int count = 1;
};
""")
Vec, Ball, Wide, Odd = map(SCENE.type, ["Vec", "Ball", "Wide", "Odd"])
mass_at, second, misalignment = map(SCENE.function, ["mass_at", "second", "misalignment"])


def test_a_dtype_has_the_public_fields_and_keeps_the_rest_as_bytes(runs):
    vec = np.dtype([(name, "f4") for name in "xyz"])
    assert Ball.dtype == np.dtype([("centre", vec), ("speed", vec), ("mass", "f4")])
    assert {
        name: (str(Odd.dtype[name]), Odd.dtype.fields[name][1]) for name in Odd.dtype.names
    } == {
        "inherited": ("int16", 0),
        "_bytes_at_2": ("('u1', (3,))", 2),
        "x": ("float32", 8),
        "_bytes_at_12": ("('u1', (1,))", 12),
        "flag": ("bool", 13),
        "colour": ("uint8", 14),
        "_bytes_at_15": ("('u1', (1,))", 15),
        "pointer": ("uint64", 16),
        "corners": (str(np.dtype((vec, (2, 3)))), 24),
    }
    assert (Odd.dtype.itemsize, Wide.dtype.itemsize, runs()) == (96, 64, {"nvrtc": 2})
    forget()
    assert Vec.dtype == vec and runs() == {}
    with pytest.raises(numba_lto.SettingError, match=r"(?s)Missing.*no dtype.*undefined"):
        _ = numba_lto.Header.from_string("").type("Missing").dtype


def test_an_element_is_that_object(cuda, launch):
    @cuda.jit(device=True, inline="never")
    def ball_at(records, index):
        return numba_lto.view(records, Ball)[index]

    @cuda.jit(device=True, inline="never")
    def clear(records):
        numba_lto.view(records, Ball)[2] = Ball()

    @cuda.jit
    def kernel(records, grid, out):
        balls = numba_lto.view(records, Ball)
        ball = ball_at(records, 0)
        ball.centre += ball.speed * np.float32(0.5)
        balls[0], balls[1] = balls[1], balls[0]
        last = balls[-1]
        clear(records)
        out[0], out[1], out[2] = ball.mass, last.mass, mass_at(balls, 1)
        pointer = second(balls)
        pointer[1] = pointer[0]
        pointer[1].mass += 10
        rows = numba_lto.view(grid, Ball)
        rows[1, -2].mass = len(balls) + 10 * rows.shape[1] + pointer.mass

    records, grid, out = np.zeros(3, Ball.dtype), np.zeros((2, 3), Ball.dtype), np.zeros(3)
    records["mass"], records["speed"]["y"] = [1, 2, 3], 8
    launch(kernel, records, grid, out)
    assert records["mass"].tolist() == [2, 1, 11] and records["centre"]["y"].tolist() == [0, 4, 4]
    assert out.tolist() == [1, 3, 1] and grid["mass"].tolist() == [[0, 0, 0], [0, 34, 0]]


def test_an_array_of_another_layout_is_refused(refusal):
    def kernel(records):
        numba_lto.view(records, Vec)[0].x = 1

    turned = np.dtype([(name, "f4") for name in "xzy"])
    assert "does not have the layout of Vec" in str(refusal(kernel, np.zeros(2, turned)))
    assert "does not have the layout" in str(refusal(kernel, np.zeros(6, np.float32)))
    assert "contiguous" in str(refusal(kernel, np.zeros(4, Vec.dtype)[::2]))
    assert "constant" in str(refusal(lambda a: numba_lto.shared(Vec, a.size)[0].x))


def test_shared_objects_are_aligned_and_apart(cuda, launch):
    @cuda.jit
    def kernel(out):
        one, other, wide = numba_lto.shared(Vec), numba_lto.shared(Vec), numba_lto.shared(Wide, 3)
        one.x, other.x, wide[2].c = out[0], out[1], 7
        cuda.syncthreads()
        out[0], out[1], out[2], out[3] = other.x, one.x, wide[-1].c + len(wide), misalignment(wide)

    out = np.float32([1, 2, 0, 1])
    launch(kernel, out)
    assert out.tolist() == [2, 1, 10, 0]
    (ptx,), _ = machine.modules_of(kernel, (out,))
    assert ".shared .align 64" in ptx and "st.shared" in ptx and ".local" not in ptx


def test_a_view_of_a_shared_array_needs_its_alignment(cuda, refusal):
    dtype = Wide.dtype

    def unaligned(a):
        numba_lto.view(cuda.shared.array(3, dtype)[1:], Wide)[0].c = 1

    @cuda.jit(device=True, inline="never")
    def mark(records, index):
        numba_lto.view(records, Wide)[index].c = 7

    passing = cuda.jit(device=True, inline="never")(lambda records: mark(records, 0))

    @cuda.jit
    def kernel(out):
        records = cuda.shared.array(3, dtype, alignment=64)
        wide = numba_lto.view(records, Wide)
        mark(records, int(out[0]))
        out[0] = wide[int(out[1])].c

    machine.launch(kernel, out := np.ones(2))
    assert out[0] == 7 and "alignment=64" in str(refusal(unaligned))
    assert ".shared .align 64" in machine.modules_of(kernel, (out,))[0][0]

    def shared(a):
        passing(cuda.shared.array(3, dtype))

    def local(a):  # by now the functions are compiled
        passing(cuda.local.array(3, dtype)[1:])

    assert all("not aligned" in str(refusal(each)) for each in (shared, local))


def test_the_calls_of_a_function_have_the_same_shared_memory(cuda, launch, refusal):
    storage = cuda.jit(device=True, inline="never")(lambda: numba_lto.shared(Vec))

    @cuda.jit
    def kernel(out):
        storage().x = 7
        out[0] = storage().x

    @cuda.jit(device=True, inline="never")
    def exchange(vec):
        room = cuda.shared.array(1, np.float32)
        vec.x, room[0] = room[0], vec.x

    @cuda.jit(device=True, inline="never")
    def once():
        exchange(Vec())

    def twice(a):
        once()
        exchange(Vec())

    apart = cuda.jit("void()", device=True, inline="never")(lambda: exchange(Vec()))

    def beside(a):
        apart()
        exchange(Vec())

    launch(kernel, out := np.zeros(1))
    assert out[0] == 7 and "Make the array in the kernel" in str(refusal(twice))
    if "mlir" not in cuda.__name__:  # that host cannot compile a shared array in such a function
        assert "Make the array in the kernel" in str(refusal(beside))


def test_a_function_with_a_signature_cannot_replace_what_its_caller_has_read(cuda, refusal):
    package = cuda.__name__.replace("mlir.cuda", "mlir.numba_cuda")
    record = importlib.import_module(f"{package}.np.numpy_support").from_dtype(Vec.dtype)

    def clear(records):
        numba_lto.view(records, Vec)[0] = Vec()

    clear = cuda.jit((record[::1],), device=True, inline="never")(clear)

    def kernel(records):
        old = numba_lto.view(records, Vec)[0]
        clear(records)
        records[1].x = old.x

    assert "Leave out the signature" in str(refusal(kernel, np.zeros(2, Vec.dtype)))


def test_nor_can_an_overload_or_a_callback(cuda, refusal):
    extending = importlib.import_module(cuda.__name__.replace("mlir.cuda", "mlir") + ".extending")
    registry = {"typing_registry": extending.typing_registry} if "mlir" in cuda.__name__ else {}
    storage = cuda.jit(device=True, inline="never")(lambda: numba_lto.shared(Vec, 1))
    run = SCENE.function("$0()")

    def clear(records):
        numba_lto.view(records, Vec)[0] = Vec()

    def overloaded(records):
        pass

    extending.overload(overloaded, **registry)(lambda records: clear)

    @cuda.jit("void()", device=True)
    def callback():
        storage()[0] = Vec()

    def through_overload(records):
        old = numba_lto.view(records, Vec)[0]
        overloaded(records)
        records[1].x = old.x

    def through_callback(records):
        old = storage()[0]
        run(callback)
        records[1].x = old.x

    for kernel in through_overload, through_overload, through_callback:
        assert "may replace an object" in str(refusal(kernel, np.zeros(2, Vec.dtype)))


def test_no_member_of_a_union_lies_in_the_gaps_of_its_dtype():
    text = "struct Gapped { char c; int i; }; union Either { Gapped g; long long whole; };"
    assert numba_lto.Header.from_string(text).type("Either").dtype == [("whole", "i8")]


NUMBERS = ["signed char", "unsigned char", "short", "unsigned", "long long", "float", "double"]


def generated_structs(seed, count):
    """Return the C++ of classes that nest each other, and the public numbers in each.

    ``fill`` sets every number, also the private ones, and ``sum`` weighs them all.
    """
    generator, text, numbers = random.Random(seed), "", []
    for index in range(count):
        members, fill, total, public = [], [], ["0"], []
        for position in range(generator.randint(1, 6)):
            name, access = f"f{position}", generator.choice(["public"] * 3 + ["private"])
            weight, shape = generator.randint(1, 9), generator.random()
            if index and shape < 0.25:
                inner = generator.randrange(index)
                members.append(f"{access}: S{inner} {name};")
                fill.append(f"{name}.fill(n + {position});")
                total.append(f"{weight} * {name}.sum()")
                paths = [f"{name}.{path}" for path in numbers[inner]]
            else:
                extent, paths = (
                    ("[2]", [f"{name}[0]", f"{name}[1]"]) if shape > 0.8 else ("", [name])
                )
                aligned = generator.choice(["", "", "", "alignas(16)"])
                members.append(f"{access}: {aligned} {generator.choice(NUMBERS)} {name}{extent};")
                fill += (f"{path} = n + {position + n};" for n, path in enumerate(paths))
                total += (f"{weight + n} * (double){path}" for n, path in enumerate(paths))
            public += paths if access == "public" else []
        changes = " ".join(f"s.{path} += 2;" for path in public[:6])
        text += f"""
        struct {generator.choice(["", "", "alignas(32)"])} S{index} {{
          {" ".join(members)}
         public:
          __device__ void fill(int n) {{ {" ".join(fill)} }}
          __device__ double sum() const {{ return {" + ".join(total)}; }}
        }};
        inline __device__ double twin{index}(double* out, int n) {{
          S{index} s; s.fill(n); {changes} {changes}
          {" ".join(f"*out++ = s.{path};" for path in public[:6])}
          return s.sum();
        }}"""
        numbers.append(public[:6])
    return numba_lto.Header.from_string(text), numbers


def on_host(records, path):
    for part in path.replace("[", ".").replace("]", "").split("."):
        records = records[:, int(part)] if part.isdigit() else records[part]
    return records


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 6))]
)
def test_generated_structs_go_to_the_host_and_back(cuda, launch, seed):
    header, numbers = generated_structs(seed, 6)
    scope, names = {"numba_lto": numba_lto}, ", ".join(f"a{n}" for n in range(len(numbers)))
    first = last = ""
    for n, paths in enumerate(numbers):
        scope |= {f"S{n}": header.type(f"S{n}"), f"twin{n}": header.function(f"twin{n}")}
        first += f"    numba_lto.view(a{n}, S{n})[1].fill(3)\n"
        last += f"    s = numba_lto.view(a{n}, S{n})\n    s[0], s[1] = s[1], s[0]\n"
        last += "".join(f"    s[0].{path} += 2\n" for path in paths)
        last += f"    sums[{n}] = s[0].sum() - twin{n}(out[{n}], 3)\n"
    exec(f"def first({names}):\n{first}\ndef last(out, sums, {names}):\n{last}", scope)
    arrays = [np.zeros(2, scope[f"S{n}"].dtype) for n in range(len(numbers))]
    launch(cuda.jit(scope["first"]), *arrays)
    arrays = [np.array(records.tolist(), records.dtype) for records in arrays]  # field by field
    for records, paths in zip(arrays, numbers, strict=True):
        for path in paths:
            on_host(records, path)[1] += 2
    out, sums = np.zeros((len(numbers), 6)), np.ones(len(numbers))
    launch(cuda.jit(scope["last"]), out, sums, *arrays)
    assert not sums.any() and out.any()
    for records, paths, expected in zip(arrays, numbers, out, strict=True):
        assert [on_host(records, path)[0] for path in paths] == expected[: len(paths)].tolist()
