"""The C++ drop-in against the stock filters, built with each toolkit and run on real ranks."""

from collections import Counter

import pytest

from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.building import build, prefix_of
from tests.support.jobs import ROOT, run, succeeded, system_launcher

pytestmark = pytest.mark.slow
VERTEX, POLYLINE = 1, 4


@pytest.fixture(scope="module", params=["Viskores", "VTKm"])
def program(request, installed, tmp_path_factory):
    toolkit = prefix_of(f"INSITU_TUNE_TEST_{request.param.upper()}", request.param)
    source, flags = ROOT / "tests/adaptors/drop_in", [f"-DTOOLKIT={request.param}"]
    folder = tmp_path_factory.mktemp(request.param)
    return build(source, folder, installed, toolkit, flags=flags) / "drop_in"


def _assert_like_stock(lines, shapes):
    rows = [line.split("|")[1:] for line in lines if line.startswith("same|")]
    assert [int(row[3]) for row in rows] == shapes
    for name, cells, inside, _, distance in rows:
        assert int(cells) == 300, name  # the seed outside has none
        assert 200 < int(inside) < 250, name
        assert float(distance) < 1e-5, name


@pytest.mark.parametrize("kernel", ["viskores"], indirect=True)
def test_two_ranks_give_the_stock_filters_answer_and_throw_together(program, kernel, tmp_path):
    # The kernel's adaptor is built with Viskores, which should not share a process with VTK-m.
    env = {"KERNEL": kernel if "Viskores" in program.parent.name else "cpu"}
    lines = succeeded(run([*system_launcher(2), program], env, cwd=tmp_path)).stdout.splitlines()
    _assert_like_stock(lines, [VERTEX] * 9 + [POLYLINE, VERTEX])
    errors = Counter(line for line in lines if line.startswith("error|"))
    causes = "rank 1: No field", "rank 1: the only solver", "no rank holds", "kernal", "No seeds"
    causes += "option every itself", "no result", "taken steps already"
    assert [[n for line, n in errors.items() if cause in line] for cause in causes] == [[2]] * 8
    assert [line for line in lines if line.startswith("faces|")] == ["faces|2"] * 8
    refined = sorted(float(line.split("|")[1]) for line in lines if line.startswith("refined|"))
    assert refined == [0.2, 0.7, 0.7]
    assert sum(line.startswith("summary|") and "1 cycle took" in line for line in lines) == 2
    logged = [r for r in read_cycle_log(tmp_path / "cycles.jsonl") if r["name"]]
    names = ['uniform "é"'] * 2 + ["stretched", "ghosts", "permuted", "straight", "curved"]
    names += "tetras", "mixed", "lines"
    assert [(r["name"], r["ranks"], r["steps"]) for r in logged] == [(n, 2, 150) for n in names]
    assert logged[0]["run_id"] == logged[1]["run_id"]  # a new filter has found the same tuner


def test_a_program_without_mpi(program, tmp_path):
    env = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_btl": "self"}
    done = succeeded(run([program, "serial"], env, cwd=tmp_path))
    _assert_like_stock(done.stdout.splitlines(), [VERTEX])
