import copy
import pickle
import sys

import numpy as np
import pytest

from insitu_tune import InputError, Settings, Workload
from insitu_tune.core.atomic import replacing
from tests.support.jobs import run, succeeded


def test_values_are_frozen_hashable_and_portable():
    extra = {"threads": 4}
    settings = Settings(np.int64(16), np.False_, extra=extra)
    extra["threads"] = 8
    assert settings == Settings(16, False, None, {"threads": 4})
    assert settings.extra == {"threads": 4}
    assert len({settings, pickle.loads(pickle.dumps(settings)), copy.deepcopy(settings)}) == 1
    assert len({Workload(1e6, 10, "sparse"), Workload(10**6, 10, "Dense"), Workload(1, 1)}) == 2
    with pytest.raises(AttributeError):
        settings.batch_size = 2
    with pytest.raises(TypeError):
        settings.extra["threads"] = 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Settings(0), "batch_size"),
        (lambda: Settings(True), "batch_size"),
        (lambda: Settings(2**70), "too large"),
        (lambda: Settings(launch_size=1.5), "launch_size"),
        (lambda: Settings(delay_send="no"), "delay_send"),
        (lambda: Settings(extra={"a": []}), "hashable"),
        (lambda: Workload(-1, 5), "particles"),
        (lambda: Workload(1, float("nan")), "steps"),
        (lambda: Workload(1, 5, "everywhere"), "seeding"),
        (lambda: Workload(1, 5, imbalance=float("inf")), "imbalance"),
    ],
)
def test_bad_values_name_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_half_way():
        with replacing(path) as scratch:
            scratch.write_text("ha")
            raise OSError(28, "No space left on device")

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(InputError, match="No space"):
        fail_half_way()
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_importing_starts_and_loads_nothing_heavy():
    code = "import sys, insitu_tune.training, insitu_tune.cli.main; print(*sys.modules)"
    loaded = set(succeeded(run([sys.executable, "-c", code])).stdout.split())
    assert not loaded & {
        "mpi4py.MPI",
        "onnxruntime",
        "numba",
        "tensorflow",
        "sklearn",
        "vtkmodules",
    }
