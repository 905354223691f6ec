import types as python_types

import pytest
from numba import cuda, types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic, models, register_model
from support import build, forget, multiplies_by, source

import numba_lto


def calls_helper(link, **options):
    f = cuda.declare_device("f", "float32(float32)")
    helper = cuda.jit(device=True, link=link, **options)(lambda x: f(x))
    outer = cuda.jit(device=True)(lambda x: helper(x))

    def kernel(a):
        a[0] = outer(a[1])

    return cuda.jit(cache=True)(kernel)


@pytest.mark.parametrize("inline", ["never", "always"])
def test_the_links_of_a_device_function_reach_its_callers_and_are_read_at_a_hit(inline, runs):
    for factor in 111, 222:
        forget()
        kernel = calls_helper([cuda.CUSource(source(factor))], inline=inline)
        assert multiplies_by(build(kernel).cubin, factor)
    assert runs()["frontend"] == 1
    with pytest.raises(numba_lto.LinkError, match="link="):
        build(calls_helper([], inline=inline))


def test_an_inlined_function_of_a_module_brings_its_links():
    f = cuda.declare_device("f", "float32(float32)")
    module = python_types.ModuleType("helpers")
    module.g = cuda.jit(link=[cuda.CUSource(source())], inline="always")(lambda x: f(x))

    def kernel(a):
        a[0] = module.g(a[1])

    assert multiplies_by(build(cuda.jit(kernel)).cubin, 111)


def test_a_device_function_that_is_not_called_links_nothing():
    unused = cuda.jit(device=True, link=["missing.cu"])(lambda x: x)
    wanted = False

    def kernel(a):
        if wanted:
            a[0] = unused(a[1])

    assert build(cuda.jit(kernel)).cubin


def test_a_device_function_keeps_its_signatures_in_order_across_architectures():
    helper = cuda.jit(lambda x: x + 1)

    @cuda.jit
    def kernel(a):
        a[0] = helper(a[1])

    for element, arch in ("float32", "sm_90"), ("int32", "sm_80"), ("float32", "sm_80"):
        build(kernel, f"void({element}[::1])", arch)
    assert helper.signatures == [(types.float32,), (types.int32,)]


def test_a_struct_shaped_like_a_range_iterator_is_left_alone(runs):
    pointer = types.CPointer(types.int64)
    fields = [("data", pointer), ("capacity", types.int64), ("head", types.int64), ("n", pointer)]

    class Queue(types.Type):
        pass

    queue = Queue("Queue")

    @register_model(Queue)
    class Model(models.StructModel):
        def __init__(self, manager, kind):
            super().__init__(manager, kind, fields)

    @intrinsic
    def has_items(typing_context, size):
        def generate(context, builder, signature, arguments):
            struct = cgutils.create_struct_proxy(queue)(context, builder)
            struct.n = arguments[0]
            count = builder.load(struct.n)
            return builder.icmp_signed(">", count, count.type(0))

        return types.boolean(size), generate

    square = 'extern "C" __device__ long long square(long long a) { return a * a; }'
    work = cuda.declare_device("square", "int64(int64)", abi="c", link=cuda.CUSource(square))

    @cuda.jit(lto=True)
    def kernel(size, n):
        before = size[0]
        total = int(has_items(size))
        if size[0] != before:
            print("it was written to")
        for i in range(n):
            total += work(i)
        size[1] = total

    assert b"it was written to" not in build(kernel, (pointer, types.int64)).cubin
    assert runs()["link"] == 1
