"""The wheel and the example, as a user meets them."""

import json
import sys
import zipfile

from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.jobs import ROOT, cli, launcher, run, succeeded


def test_the_wheel_carries_its_model_and_adaptors(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    succeeded(run(build, cwd=ROOT))
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    outside = {"env": {"PYTHONPATH": str(tmp_path / "site")}, "cwd": tmp_path}
    folder = succeeded(cli("adaptor", "path", "viskores", **outside)).stdout.strip()
    assert folder == str(tmp_path / "site/insitu_tune/data/adaptors/viskores")
    answer = succeeded(cli("suggest", "--particles", 5000, "--steps", 500, "--json", **outside))
    assert json.loads(answer.stdout)["predicted_speedup"] >= 1


def test_the_example_runs(tmp_path):
    example = [sys.executable, "-m", "mpi4py", ROOT / "examples/tuned_hook.py"]
    done = succeeded(run([*launcher(2), *example], cwd=tmp_path))
    assert (len(done.stdout.splitlines()), done.stderr) == (5, "")
    assert [record["work"] for record in read_cycle_log(tmp_path / "cycles.jsonl")] == [25e5] * 5
