"""Each kind of kernel compiles in a builder, and from a pickle, to the cubin that it gives here."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from numba import cuda
from support import build, finish, multiplies_by, python

from numba_lto.host import hosts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="builders")]
BUILD = """
import json, os, pickle, sys, numba_lto
from numba_lto.process import activity
activity.listeners.append(lambda report: None)
if os.environ.get("PICKLE"):
    with open("kernels.pickle", "wb") as file:
        pickle.dump(KERNELS, file)
cubins = {}
for name, each in KERNELS.items():
    cubins[name] = numba_lto.build(each, "void(float32[::1])", "sm_90").cubin.hex()
    for jobs in sys.modules["numba_lto.builders.guessing"].GUESSES._errands.values():
        [job.settled.wait() for job in jobs.values() if job]
unused = {guess.name: guess.obstacle for guess in activity.guesses if not guess.is_used}
print(json.dumps([cubins, unused, numba_lto.stats()["frontend"]]))
"""


@pytest.fixture(params=["numba-cuda", "mlir"])
def run(request, tmp_path, monkeypatch):
    if request.param == "mlir":
        pytest.importorskip("numba_cuda_mlir")
    (tmp_path / "app.py").write_text(Path(__file__).with_name("travellers.py").read_text() + BUILD)
    (tmp_path / "g.cu").write_text('extern "C" __device__ float g(float x) { return x; }')
    monkeypatch.setenv("HOST", request.param)

    def program(factor, **variables):
        with monkeypatch.context() as patch:
            for name, value in {"FACTOR": str(factor), **variables}.items():
                patch.setenv(name, value)
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            return json.loads(finish(subprocess.Popen([sys.executable, "app.py"], **pipes)))

    return program


def test_to_builders_and_in_a_pickle(run, tmp_path):
    run(111)
    ahead, unused, front_ends = run(222)
    assert unused == {} and front_ends == 1
    assert all(multiplies_by(bytes.fromhex(cubin), 222) for cubin in ahead.values())
    here, *_ = run(222, NUMBA_LTO_CACHE="off", PICKLE="1")
    assert [name for name in here if here[name] != ahead[name]] == []

    receiver = f"""
import os, pickle
KERNELS = pickle.load(open("kernels.pickle", "rb"))
os.chdir(os.sep)
{BUILD}"""
    there, *_ = json.loads(python(receiver, NUMBA_LTO_CACHE="off"))
    assert [name for name in here if here[name] != there[name]] == []


def test_a_pickle_registers_its_extensions_once():
    def twice(x):
        pass

    factor = np.float32(111)
    cuda.extending.overload(twice)(lambda x: lambda x: x * factor)

    def kernel(a):
        a[0] = twice(a[1])

    data = cloudpickle.dumps(cuda.jit(kernel))
    first = pickle.loads(data)
    count = len(hosts.of(first).carrier.rules.registrations())
    again = pickle.loads(data)
    assert len(hosts.of(first).carrier.rules.registrations()) == count
    assert again is not first and multiplies_by(build(again).cubin, 111)


def test_a_receiver_refuses_an_edited_extension_of_one_of_numbas_types(tmp_path):
    sender = """
        import pickle, sys, numba_lto
        from numba import cuda
        from numba.cuda import extending, types
        numba_lto.enable()
        factor = float(sys.argv[1])
        extending.overload_method(types.Array, "scaled")(lambda a: lambda a: a[1] * factor)
        def kernel(a):
            a[0] = a.scaled()
        open(sys.argv[1], "wb").write(pickle.dumps(cuda.jit(kernel)))
    """
    python(sender, 111), python(sender, 222)
    receiver = """
        import pickle, numba_lto
        pickle.load(open("111", "rb"))
        try:
            pickle.load(open("222", "rb"))
        except numba_lto.Error as error:
            print(error)
    """
    assert "another extension of scaled" in python(receiver)


def test_a_receiver_refuses_an_edited_extension_of_a_class_that_it_has(tmp_path):
    (tmp_path / "g.cu").touch()
    sender = """
        import pickle, sys
        exec(open(sys.argv[1]).read())
        pickles = [pickle.dumps(KERNELS["custom_type"])]
        numba_lto.build(KERNELS["custom_type"], "void(f4[::1])", "sm_90")
        extending.overload(overloaded)(lambda x: None)
        pickles.append(pickle.dumps(cuda.jit(lambda a: overloaded(Gain() @ a[1]))))
        FACTOR = np.float32(222)
        pickles.append(pickle.dumps(KERNELS["custom_type"]))
        pickle.dump(pickles, open("pickles", "wb"))
    """
    python(sender, Path(__file__).with_name("travellers.py"), FACTOR="111", HOST="numba-cuda")
    receiver = """
        import pickle, numba_lto
        *same, edited = pickle.load(open("pickles", "rb"))
        [*map(pickle.loads, same)]
        try:
            pickle.loads(edited)
        except numba_lto.Error as error:
            print(error)
    """
    assert "another extension of matmul" in python(receiver)


def test_a_receiver_imports_the_module_that_extends_one_of_numbas_types(tmp_path):
    (tmp_path / "methods.py").write_text(
        "from numba.cuda import extending, float32, types\n"
        "extending.overload_method(types.Array, 'scaled')(lambda a: lambda a: a[1] * float32(111))"
    )
    sender = """
        import pickle, numba_lto, methods
        from numba import cuda
        numba_lto.enable()
        def kernel(a):
            a[0] = a.scaled()
        pickle.dump(cuda.jit(kernel), open("kernel", "wb"))
    """
    receiver = """
        import pickle, numba_lto
        kernel = pickle.load(open("kernel", "rb"))
        print(numba_lto.build(kernel, "void(f4[::1])", "sm_90").cubin.hex())
    """
    python(sender)
    assert multiplies_by(bytes.fromhex(python(receiver)), 111)


def test_a_pickle_of_a_later_format_is_refused():
    function, (version, *rest) = cuda.jit(lambda a: None).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="newer numba_lto"):
        function(version + 1, *rest)
