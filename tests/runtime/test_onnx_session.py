"""onnxruntime leaves the simulation alone, in the newest release and in the oldest allowed."""

import os
import platform
import sys

import onnx
import pytest

from insitu_tune import ModelError
from insitu_tune.runtime.surrogate.model import load_model
from tests.support.jobs import run, succeeded
from tests.support.models import peaked_model

_PINNED = """
import ctypes, os, platform, sys
core = {min(os.sched_getaffinity(0))}
os.sched_setaffinity(0, core)
os.environ.pop("ORT_DISABLE_TELEMETRY")
from mpi4py import MPI
from insitu_tune import Tuner, Workload

if platform.machine() == "x86_64":  # flush to zero, as fast-math programs do
    libm, modes = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
    libm.fegetenv(modes)
    modes[7] |= 0x8000
    libm.fesetenv(modes)
threads = len(os.listdir("/proc/self/task"))
with Tuner(sys.argv[1]) as tuner, tuner.cycle(Workload(1000, 1000)):
    assert tuner.decision.reason == "model"
    assert len(os.listdir("/proc/self/task")) == threads
    assert os.sched_getaffinity(0) == core
    assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["ORT_LOAD_CONFIG_FROM_MODEL"] == "1"
print(sys.float_info.min / 2 == 0)
Tuner(sys.argv[2]).close()
"""


@pytest.fixture(params=["newest", "oldest"])
def release(request):
    if request.param == "newest":
        return {}
    if not (folder := os.environ.get("INSITU_TUNE_TEST_OLD_ONNXRUNTIME")):
        pytest.skip("INSITU_TUNE_TEST_OLD_ONNXRUNTIME does not name a folder that holds one")
    return {"PYTHONPATH": folder}


def test_bound_to_one_core_it_is_silent_starts_no_thread_and_keeps_the_modes(release, tmp_path):
    threaded = {"ort_config": '{"session_options": {"intra_op_num_threads": 4}}'}
    model = peaked_model(tmp_path / "model.onnx", metadata=lambda card: card | threaded)
    # Its complaint about this one is no UTF-8, which makes old releases try again aloud.
    (damaged := tmp_path / "damaged.onnx").write_bytes(
        model.read_bytes().replace(b"Abs", b"A\xffs")
    )
    env = release | {"ORT_LOAD_CONFIG_FROM_MODEL": "1", "ORT_INTRA_OP_NUM_THREADS": "4"}
    done = succeeded(run([sys.executable, "-c", _PINNED, model, damaged], env))
    assert done.stdout == f"{platform.machine() == 'x86_64'}\n"
    assert done.stderr.startswith(f"insitu-tune: warning: cannot load the model {damaged}")
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("cause", ["IR version", "[Oo]pset", "weights.bin"])
def test_a_model_that_is_too_new_or_in_two_files_is_refused_with_the_cause(cause, tmp_path, capfd):
    model = onnx.load(path := peaked_model(tmp_path / "model.onnx"))
    if cause == "IR version":
        model.ir_version = 99
    elif cause == "[Oo]pset":
        model.opset_import[0].version = 99
    apart = {"save_as_external_data": True, "location": cause, "size_threshold": 0}
    onnx.save(model, path, **(apart if cause == "weights.bin" else {}))
    with pytest.raises(ModelError, match=rf"for onnxruntime \d.*({cause}|model_path)"):  # in 1.20
        load_model(path)
    assert tuple(capfd.readouterr()) == ("", "")
