import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from insitu_tune.core.adaptors import source_folder
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import ROOT, run, succeeded, system_launcher
from tests.support.meshes import assert_written, write_config


def test_the_script_under_real_paraview_on_two_ranks(tmp_path):
    if not shutil.which("pvbatch"):
        pytest.skip("there is no pvbatch with MPI and Python, such as Debian's python3-paraview")
    (site := tmp_path / "site").mkdir()
    for name in ("numba", "llvmlite", "onnxruntime"):  # numpy, VTK and mpi4py are ParaView's
        package = Path(importlib.util.find_spec(name).origin).parent
        for path in package.parent.glob(f"{name}*"):
            if not path.name.startswith("numba_"):
                (site / path.name).symlink_to(path)
    write_config(tmp_path, "strict = true")
    simulation = ROOT / "tests/adaptors/programs/catalyst_simulation.py"
    script = source_folder("catalyst") / "insitu_tune_pipeline.py"
    env = {"PYTHONPATH": f"{site}{os.pathsep}{ROOT}", "PATH": "/usr/bin:/bin"}
    done = run([*system_launcher(2), "pvbatch", "--sym", simulation, script], env, cwd=tmp_path)
    assert "Traceback" not in succeeded(done).stderr + done.stdout
    assert_written(tmp_path, [0, 2, 4])
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(record["ranks"], record["model"]) for record in records] == [(2, "default")] * 3
