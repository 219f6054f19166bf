import importlib.util
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from insitu_tune.core.adaptors import source_folder
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.adaptors.recipes import commands
from tests.support.jobs import ROOT, run, succeeded, system_launcher
from tests.support.meshes import assert_written, write_config
from tests.support.pages import code_blocks, page

SCRIPT = source_folder("catalyst") / "insitu_tune_pipeline.py"
PROGRAMS = ROOT / "tests/adaptors/programs"


@pytest.fixture
def paraview(tmp_path):
    """The environment in which Debian's ParaView finds the packages that the recipe installs."""
    if not shutil.which("pvbatch"):
        pytest.skip("there is no pvbatch with MPI and Python, such as Debian's python3-paraview")
    (site := tmp_path / "site").mkdir()
    _, install, _ = commands("catalyst-and-ascent", "--no-deps")
    for name in (word.replace("-", "_") for word in install[install.index(".") + 1 :]):
        package = Path(importlib.util.find_spec(name).origin).parent
        for path in package.parent.glob(f"{name}*"):
            if not path.name.startswith("numba_"):
                (site / path.name).symlink_to(path)
    return {"PYTHONPATH": f"{site}{os.pathsep}{ROOT}", "PATH": "/usr/bin:/bin"}


@pytest.mark.slow
def test_catalyst_2_with_arguments_some_ranks_and_a_channel_that_comes_and_goes(paraview, tmp_path):
    write_config(tmp_path, 'field = "velocity"\nmodel = "none"').rename(tmp_path / "run.toml")
    arguments = re.findall(r"^\| `(--\S+)`", page("hosts.md"), re.MULTILINE)
    simulation = ["python3", "-m", "mpi4py", PROGRAMS / "catalyst_2_simulation.py", SCRIPT]
    done = succeeded(run([*system_launcher(3), *simulation, *arguments], paraview, cwd=tmp_path))
    output = done.stdout + done.stderr
    assert "Traceback" not in output
    assert output.count("insitu-tune: warning") == 4
    assert "the grid changed in cycle 80: it is no longer rectilinear" in output
    assert "cycle 0 is skipped, as the channel 'fluid' is missing on some ranks" in output
    assert re.search("cycle 60 is skipped.* rank 1: .*no array 'velocity'", output)
    assert re.search("a cycle is skipped.* rank 1: cycle must be a whole number", output)
    assert_written(tmp_path, [10, 50, 80])
    assert [record["ranks"] for record in read_cycle_log(tmp_path / "cycles.jsonl")] == [2] * 3


@pytest.mark.slow
@pytest.mark.parametrize("lacking", ["insitu_tune", "numba"])
def test_an_import_that_fails_on_one_rank_leaves_the_simulation_running(
    paraview, tmp_path, lacking
):
    write_config(tmp_path)
    simulation = ["python3", "-m", "mpi4py", PROGRAMS / "catalyst_lacking.py", SCRIPT, lacking]
    done = succeeded(run([*system_launcher(2), *simulation], paraview, cwd=tmp_path))
    output = done.stdout + done.stderr
    assert "rank 1 cannot import insitu-tune" in output
    assert re.search(f"Error: .*{lacking}", output)
    assert output.count("the simulation ended") == 2


@pytest.mark.slow
def test_the_older_bridge_on_two_ranks_with_each_kind_of_mesh(paraview, tmp_path):
    write_config(tmp_path, "strict = true")
    simulation = ["pvbatch", "--sym", PROGRAMS / "catalyst_simulation.py", SCRIPT]
    done = run([*system_launcher(2), *simulation], paraview, cwd=tmp_path)
    assert "Traceback" not in succeeded(done).stderr + done.stdout
    assert_written(tmp_path, [0, 2, 4, 6, 8, 10])
    records = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [(record["ranks"], record["model"]) for record in records] == [(2, "default")] * 6


@pytest.mark.slow
def test_the_recipe(paraview, tmp_path):
    for language, name in (("toml", "insitu-tune.toml"), ("python", "simulation.py")):
        (tmp_path / name).write_text(*code_blocks("recipes/catalyst-and-ascent.md", language))
    places = {"$HOME/paraview-site/insitu_tune/data": ROOT}
    (words,) = commands("catalyst-and-ascent", "pvbatch", places)
    done = succeeded(run([*system_launcher(words[2]), *words[3:]], paraview, cwd=tmp_path))
    assert "Traceback" not in done.stderr + done.stdout
    paths = sorted(tmp_path.glob("ends_*"))
    assert [path.name for path in paths] == [f"ends_00000{cycle}.csv" for cycle in (0, 2, 4)]
    first, _, last = (np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 4)) for path in paths)
    stayed = last[:, 1] == 100
    assert 500 < stayed.sum() < 1000
    np.testing.assert_allclose((last - first)[stayed, 0], 4)  # the speeds are 5 and 1
