"""The tutorial and the recipes on tuning run on two ranks, as they are printed but shorter."""

import json

import numpy as np
import pytest

from insitu_tune.core.folders import cache_root
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.manual.examples import fewer
from tests.manual.shell import commands, run_line, stand_ins_in
from tests.support.jobs import ROOT, run, succeeded
from tests.support.pages import code_blocks, page


def test_the_tutorial(tmp_path):
    (program,) = code_blocks("tutorial.md", "python")
    (tmp_path / "channel.py").write_text(program.replace("range(60)", "range(56, 60)"))
    untuned, _, tuned, _ = (run_line(line, tmp_path) for line in commands("tutorial.md"))

    ends = [text.splitlines()[0] for text in (untuned, tuned, *code_blocks("tutorial.md", "text"))]
    assert (ends[0], ends[2]) == (ends[1], ends[3])
    found, shown = (float(end.split()[-1].rstrip(".")) for end in ends[::2])
    assert found == pytest.approx(shown)
    assert "all with the baseline settings" in untuned

    log = list(read_cycle_log(tmp_path / "cycles.jsonl"))
    assert [line["reason"] == "off" for line in log] == [True] * 4 + [False] * 4
    assert all(line["ranks"] == line["imbalance"] == 2 for line in log)  # one rank has every seed
    assert all(line["idle_share"] > 0 for line in log[:4])
    assert any(line["balance"] for line in log[4:])
    report = (tmp_path / "tuned.html").read_text()
    assert "restarted once" in report
    for title in ("region seeding", "Settings used"):
        assert f"*{title}*" in page("tutorial.md")
        assert f">{title}</h" in report
    assert "region seeding" in (tmp_path / "untuned.html").read_text()


def test_the_recipe_for_ones_own_advection_is_the_example():
    """tests/test_package.py runs the example."""
    (program,) = code_blocks("recipes/own-advection.md", "python")
    (line,) = commands("recipes/own-advection.md")
    docstring, rest = (ROOT / "examples/own_advection.py").read_text().split("\n\n", 1)
    assert program == rest
    assert line in docstring.replace("examples/", "")


_SIMULATION = """
import numpy as np
from mpi4py import MPI
from insitu_tune.advection import Block
from insitu_tune.hooks import AdvectionHook

with AdvectionHook("insitu-tune.toml") as hook:
    hook(Block(np.ones((8, 8, 8, 3)), origin=(8 * MPI.COMM_WORLD.rank, 0, 0)))
"""


def test_the_cluster_job(tmp_path):
    (script,) = code_blocks("recipes/cluster-job.md", "bash")
    (options,) = code_blocks("recipes/cluster-job.md", "toml")
    assert script == (ROOT / "examples/batch/simulation.sbatch").read_text()
    (tmp_path / "simulation.py").write_text(_SIMULATION)
    (tmp_path / "insitu-tune.toml").write_text(fewer(options))
    (tmp_path / "insitu-tune-cache").symlink_to(cache_root().absolute())
    small = ["bash", "-c", script.replace("--ranks 64 --nodes 8", "--ranks 2 --nodes 1")]
    done = succeeded(run(small, stand_ins_in(tmp_path) | {"SLURM_JOB_ID": "1"}, cwd=tmp_path))

    assert json.loads(done.stdout) == {"ranks": 2, "nodes": 1, "cores": 7, "gpus": 0}
    assert [line["ranks"] for line in read_cycle_log(tmp_path / "cycles.jsonl")] == [2]
    assert len(np.load(tmp_path / "ends_000000.npz")["positions"]) == 1000
