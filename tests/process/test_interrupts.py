import pytest
import support
from support import posix_only, with_preamble

pytestmark = posix_only

KERNEL = with_preamble("""
    import hashlib, math, signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    @cuda.jit
    def kernel(a):
        for i in range(cuda.grid(1), a.size):
            a[i] = max(math.sqrt(a[i]), a[1:][i], cuda.atomic.add(a, 0, 1))
    def code():
        return hashlib.sha256(build(kernel).cubin).hexdigest()
""")
INTERRUPTED = """
name, function, caller, calls = *sys.argv[1:4], int(sys.argv[4])
def signal_at_a_call(frame, event, _):
    global calls
    if event == "call" and frame.f_code.co_name == function:
        while frame and caller not in (frame.f_code.co_name, frame.f_globals["__name__"]):
            frame = frame.f_back
        calls -= frame is not None
        if calls == 0:
            sys.setprofile(None)
            signal.raise_signal(getattr(signal, name))
sys.setprofile(signal_at_a_call)
try:
    code()
except KeyboardInterrupt:
    print(code())
"""


@pytest.fixture(scope="module")
def undisturbed():
    return support.python(KERNEL + "print(code())", NUMBA_LTO_CACHE="off")


@pytest.mark.parametrize(
    "moment",
    [
        "SIGINT lower numba.cuda.cudaimpl 30",
        "SIGINT sublist_iterator load_additional_registries 1",
        "SIGINT insert_global _load_builtins 2",
        "SIGALRM append insert_func_defn 2",
    ],
)
def test_a_signal_while_numba_loads_leaves_later_kernels_as_they_were(moment, undisturbed):
    after = support.python(KERNEL + INTERRUPTED, *moment.split(), NUMBA_LTO_CACHE="off")
    assert after == undisturbed


def test_signal_handlers_stay_in_python_and_in_c():
    code = """
import faulthandler
signal.signal(signal.SIGINT, lambda *_: print("Python's handler"))
faulthandler.register(signal.SIGINT, sys.stdout, chain=True)
code()
signal.raise_signal(signal.SIGINT)
"""
    printed = support.python(KERNEL + code)
    assert "most recent call first" in printed
    assert "Python's handler" in printed
