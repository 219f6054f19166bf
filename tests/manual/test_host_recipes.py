"""The hosts' recipes quote the examples that the tests run. tests/adaptors runs their commands."""

import os

import pytest

from tests.support.jobs import ROOT, SCRIPTS, run, succeeded
from tests.support.pages import code_blocks

# For each page and language, the file that each of its blocks is taken from.
EXCERPTS = {
    ("python-solver", "python"): ["examples/cavity.py", "examples/dolfinx_stokes/stokes.py"],
    ("python-solver", "toml"): ["examples/cavity.toml"],
    ("fortran", "fortran"): ["examples/fortran_ftle/gyre.f90"],
    ("fortran", "toml"): ["examples/fortran_ftle/insitu-tune.toml"],
    ("fortran", "cmake"): ["examples/fortran_ftle/CMakeLists.txt"],
    ("cpp-vtk-m", "cpp"): ["examples/viskores_mpi/main.cxx"],
    ("cpp-vtk-m", "cmake"): ["examples/viskores_mpi/CMakeLists.txt"],
    ("openfoam", "foam"): ["examples/openfoam_bend/system/controlDict"],
    ("openfoam", "toml"): ["examples/openfoam_bend/insitu-tune.toml"],
    ("catalyst-and-ascent", "yaml"): ["adaptors/ascent/ascent_actions.yaml"],
}


@pytest.mark.parametrize(("name", "language"), EXCERPTS)
def test_an_excerpts_lines_stand_in_its_file_in_that_order(name, language):
    blocks = code_blocks(f"recipes/{name}.md", language)
    for block, path in zip(blocks, EXCERPTS[name, language], strict=True):
        remaining = map(str.strip, (ROOT / path).read_text().splitlines())
        for line in map(str.strip, block.splitlines()):
            assert line in ("", "...") or line in remaining, line


def test_the_python_solvers_are_started_as_their_examples_say():
    commands = code_blocks("recipes/python-solver.md", "sh")[1::2]
    for command, path in zip(commands, EXCERPTS["python-solver", "python"], strict=True):
        assert command.split()[-1] == path
        assert command in (ROOT / path).read_text()


def test_the_ascent_extract_is_copied_under_the_name_that_the_action_has(tmp_path):
    command = code_blocks("recipes/catalyst-and-ascent.md", "sh")[-1]
    env = {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    succeeded(run(["bash", "-ec", command], env, cwd=tmp_path))
    (copy,) = tmp_path.iterdir()
    assert f"file: {copy.name}\n" in code_blocks("recipes/catalyst-and-ascent.md", "yaml")[0]
