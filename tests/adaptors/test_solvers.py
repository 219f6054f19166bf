"""The examples in real solvers, each checked against that solver's own interpolation."""

import itertools
import os
import re
import runpy
import shlex
import shutil
import sys
import sysconfig

import numpy as np
import pytest
from numpy.testing import assert_allclose

from insitu_tune.core.folders import cache_root
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.adaptors.recipes import commands
from tests.support.building import SYSTEM, prefix_of
from tests.support.jobs import ROOT, assert_one_line_error, cli, on_ranks, run, succeeded

# The ranks of dolfinx import this file, so VTK and scipy are imported where they are used.


def _ends(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3))


def _stokes(comm, folder):
    from dolfinx import geometry

    os.chdir(folder)
    example = runpy.run_path(str(ROOT / "examples/dolfinx_stokes/stokes.py"))
    cube, tree = example["cube"], geometry.bb_tree(example["cube"], 3)
    assert 0 < example["block"].ghost_cells.mean() < 0.5

    def velocity(at):
        """dolfinx's values, and the last rank that has each point."""
        near = geometry.compute_collisions_points(tree, at)
        cells = geometry.compute_colliding_cells(cube, near, at)
        here, own = np.diff(cells.offsets) > 0, np.full((len(at), 4), -np.inf)
        own[here, :3] = example["linear"].eval(at[here], cells.array[cells.offsets[:-1][here]])
        own[here, 3] = comm.rank
        return np.hsplit(np.max(comm.allgather(own), axis=0), [3])

    at = seeds = example["seeds"][:100]
    for _ in range(100):
        a, _ = velocity(at)
        b, _ = velocity(at + 0.01 * a)
        c, _ = velocity(at + 0.01 * b)
        at = at + 0.02 / 6 * (a + 2 * b + 2 * c + velocity(at + 0.02 * c)[0])
    assert (velocity(at)[1] != velocity(seeds)[1]).sum() > 3
    first, *_, last = (_ends(f"ends_{cycle:06d}.csv")[:100] for cycle in range(1, 5))
    assert_allclose(last, at, atol=1e-9)
    assert abs(last - first).max() > 0.01


@pytest.mark.slow
def test_dolfinx(tmp_path, monkeypatch):
    """Our Python borrows dolfinx, and so keeps its compiled kernels."""
    prefix = prefix_of("INSITU_TUNE_TEST_DOLFINX", "dolfinx")
    packages = prefix / "lib/python{}.{}/site-packages".format(*sys.version_info)
    (libraries := tmp_path / "lib").mkdir()
    for library in prefix.glob("lib/*.so*"):  # some are newer than the system's, and must win
        if not library.name.startswith("libpython"):
            (libraries / library.name).symlink_to(library)
    monkeypatch.setenv("INSITU_TUNE_TEST_MPIEXEC", shlex.quote(str(prefix / "bin/mpiexec")))
    env = {
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, sysconfig.get_path("platlib"), packages])),
        "LD_LIBRARY_PATH": str(libraries),
        "MPI4PY_LIBMPI": str(prefix / "lib/libmpi.so.12"),
        "XDG_CACHE_HOME": str(tmp_path),  # for its compiled forms
        "INSITU_TUNE_CACHE": str(cache_root()),
    }
    done = on_ranks(2, _stokes, tmp_path, env=env)
    assert (done.stdout.startswith("4 cycles took"), done.stderr) == (True, "")


@pytest.fixture(scope="module")
def foam(tmp_path_factory):
    """Build the function object, and return a function that runs OpenFOAM's commands in a case."""
    prefix, libraries = (
        prefix_of("INSITU_TUNE_TEST_OPENFOAM", "OpenFOAM"),
        tmp_path_factory.mktemp("lib"),
    )
    script = prefix / "etc/conda/activate.d/openfoam_activate.sh"
    loaded = succeeded(run(["bash", "-c", '. "$0"; env -0', script], {"CONDA_PREFIX": str(prefix)}))
    env = dict(entry.split("=", 1) for entry in loaded.stdout.split("\0")[:-1])
    env |= {"PATH": f"{prefix}/bin:{SYSTEM['PATH']}", "FOAM_USER_LIBBIN": str(libraries)}
    env |= {"LD_LIBRARY_PATH": str(libraries), "CXXFLAGS": "-Wall -Wextra -Werror"}
    ((_, *words),) = commands("openfoam", "adaptor build")
    built = succeeded(cli(*words, env=env))
    assert built.stdout == f"{libraries}/libinsituTuneFunctionObject.so\n"
    assert f"built against {prefix}/lib/libmpi" in built.stderr

    def in_case(case, lines):
        # A command a process, so that each is ended if its time runs out.
        there = env | {"PWD": str(case)}
        jobs = [run(shlex.split(line), there, cwd=case) for line in lines.splitlines()]
        return "".join(succeeded(job).stdout + job.stderr for job in jobs)

    return in_case


@pytest.fixture
def case(tmp_path):
    return shutil.copytree(ROOT / "examples/openfoam_bend", tmp_path / "case")


def _write(path, text, kind="dictionary"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"FoamFile {{ format ascii; class {kind}; object {path.name}; }}\n{text}\n")


def _lines(path):
    from vtkmodules.util.numpy_support import vtk_to_numpy

    from tests.support.results import read_vtk

    data = read_vtk(path)
    points, cells = vtk_to_numpy(data.GetPoints().GetData()), data.GetLines()
    rows, offsets = map(vtk_to_numpy, (cells.GetConnectivityArray(), cells.GetOffsetsArray()))
    return np.split(points[rows], offsets[1:-1])


def _run_the_bend(foam, case):
    """Run the recipe's commands, and compare the last streamlines with OpenFOAM's own."""
    from scipy.spatial import KDTree

    from tests.support.results import listed

    printed = foam(case, "\n".join(map(shlex.join, commands("openfoam", "pimpleFoam"))))
    assert "trapping enabled" in printed
    assert "insituTune lines: 2 cycles took" in printed
    assert "FOAM Warning" not in printed
    assert [record["ranks"] for record in read_cycle_log(case / "cycles.jsonl")] == [2, 2]
    series = listed(case / "lines.pvd")
    assert_allclose(list(series), [1, 2])
    ours = _lines(series[max(series)])
    seeds = " ".join("({} {} {})".format(*line[0]) for line in ours)
    _write(
        case / "system/theirs",
        "type streamLine; libs (fieldFunctionObjects); setFormat vtk; direction forward;"
        "fields (U); lifeTime 10000; nSubCycle 10; cloud tracks;"
        f"seedSampleSet {{ type cloud; axis xyz; points ({seeds}); }}",
    )
    foam(case, "mpiexec -n 2 postProcess -parallel -latestTime -func theirs")
    theirs = _lines(*case.glob("postProcessing/**/theirs/2/*.vtp"))
    assert len(ours) == len(theirs) == 100
    starts = KDTree([line[0] for line in theirs])
    apart = [KDTree(theirs[starts.query(line[0])[1]]).query(line)[0].max() for line in ours]
    assert max(apart) < 0.1  # the narrowest side of a cell, before any refinement
    assert max(line[-1, 0] for line in ours) < 0.05  # all reach the outlet
    return printed


@pytest.mark.slow
def test_openfoam(foam, case):
    from tests.support.results import listed, read_vtk, values

    control, options = case / "system/controlDict", case / "insitu-tune.toml"
    control.write_text(control.read_text().replace("insituTune;", "insituTune; scalars (p);"))
    options.write_text(options.read_text() + 'sample = ["p"]\n')
    assert "warning" not in _run_the_bend(foam, case)
    pressures = values(read_vtk([*listed(case / "lines.pvd").values()][-1]).GetPointData(), "p")
    assert pressures[0] > 3 * abs(pressures[-1])  # the outlet's is 0


@pytest.mark.slow
def test_openfoam_refines_its_mesh_into_polyhedra_between_the_results(foam, case):
    _write(
        case / "constant/dynamicMeshDict",
        "dynamicFvMesh dynamicRefineFvMesh; refineInterval 15; field p; lowerRefineLevel 0.2;"
        "upperRefineLevel 0.3; unrefineLevel -10; nBufferLayers 1; maxRefinement 1;"
        "maxCells 100000; correctFluxes ((phi none)); dumpLevel false;",
    )
    first, second = re.findall(r"Refined from \d+ to (\d+) cells", _run_the_bend(foam, case))
    assert int(first) < int(second)
    counts = foam(case, "mpiexec -n 2 checkMesh -parallel -latestTime")
    assert int(re.search(r"polyhedra: +(\d+)", counts)[1]) > 100


def _write_mixed_cells(path):
    """Three cubes along x: a hexahedron; two wedges; five pyramids and two tetrahedra."""
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    points = [*((x, y, z) for x in range(4) for y, z in square), (2.5, 0.5, 0.5)]
    cells = [(12, range(8)), (13, (4, 6, 5, 8, 10, 9)), (13, (4, 7, 6, 8, 11, 10))]
    bases = [(8, 9, 10, 11), (15, 14, 13, 12), (8, 12, 13, 9), (9, 13, 14, 10), (10, 14, 15, 11)]
    cells += [*((14, (*base, 16)) for base in bases), (10, (11, 15, 12, 16)), (10, (11, 12, 8, 16))]
    rows = [number for _, row in cells for number in (len(row), *row)]
    parts = [f"POINTS {len(points)} double", *itertools.chain(*points)]
    parts += [f"CELLS {len(cells)} {len(rows)}", *rows]
    parts += [f"CELL_TYPES {len(cells)}", *(kind for kind, _ in cells)]
    header = "# vtk DataFile Version 2.0\nmixed\nASCII\nDATASET UNSTRUCTURED_GRID\n"
    path.write_text(header + "\n".join(map(str, parts)) + "\n")


@pytest.mark.slow
def test_openfoam_in_serial_with_each_type_of_cell_and_bad_cycles(foam, case):
    _write_mixed_cells(case / "mixed.vtk")
    shutil.rmtree(case / "0")
    for time, speed in enumerate([1, 1e300, 0.5], 1):
        field = f"dimensions [0 1 -1 0 0 0 0]; internalField uniform ({speed} 0 0);"
        field += 'boundaryField { ".*" { type zeroGradient; } }'
        _write(case / f"{time}/wind", field, "volVectorField")
    seeds = np.random.default_rng(0).uniform(0, (0.1, 1, 1), (50, 3))
    steps = "steps = 28\nstep_size = 0.1\n"
    (case / "good.toml").write_text(f"{steps}seeds = {seeds.tolist()}\noutput = 'ends.csv'")
    (case / "seedless.toml").write_text(steps)
    entries = {
        "absent": "config absent.toml;",
        "fieldless": "U calm;",
        "seedless": "U wind; config seedless.toml;",
        "good": 'U wind; config "<case>/good.toml";',
    }
    ours = "type insituTune; libs (insituTuneFunctionObject);"
    functions = "".join(f"{name} {{ {ours} {entry} }}" for name, entry in entries.items())
    _write(case / "system/several", f"functions {{ {functions} }}")
    printed = foam(
        case, "vtkUnstructuredToFoam mixed.vtk\npostProcess -field wind -dict system/several"
    )
    assert re.search("insitu-tune: .*absent.toml", printed)
    skipped = dict(found := re.findall(r"insituTune (\w+): time 1 is skipped.*?: (.*)", printed))
    assert printed.count("is skipped") == len(found) == 2
    assert "no volVectorField named calm" in skipped["fieldless"]
    assert "seeds" in skipped["seedless"]
    first, _, last = map(_ends, sorted(case.glob("ends_*.csv")))
    assert_allclose(
        [first - seeds, 2 * (last - seeds)], np.tile([2.8, 0, 0], (2, 50, 1)), atol=1e-9
    )


@pytest.mark.slow
def test_openfoam_goes_on_without_the_hook_if_its_mesh_is_overset(foam, case):
    blocks = case / "system/blockMeshDict"
    blocks.write_text(blocks.read_text().replace("type wall", "type overset"))
    printed = foam(
        case, "blockMesh -lib overset\npostProcess -lib overset -dict system/controlDict"
    )
    assert "overset meshes are not supported" in printed


def test_the_build_needs_the_environment_of_openfoam():
    done = cli("adaptor", "build", "openfoam", env={"FOAM_USER_LIBBIN": ""})
    assert_one_line_error(done, "load OpenFOAM's environment")


# A unit cube that wraps along x and y. Its cut across x makes those patches processorCyclic.
CUBE = """
vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 1) (1 0 1) (1 1 1) (0 1 1));
blocks (hex (0 1 2 3 4 5 6 7) (4 4 4) simpleGrading (1 1 1));
boundary (
    west { type cyclic; neighbourPatch east; faces ((0 4 7 3)); }
    east { type cyclic; neighbourPatch west; faces ((1 2 6 5)); }
    south { type cyclic; neighbourPatch north; faces ((0 1 5 4)); }
    north { type cyclic; neighbourPatch south; faces ((3 7 6 2)); }
    lids { type patch; faces ((0 3 2 1) (4 5 6 7)); }
);
"""
WIND = """
dimensions [0 1 -1 0 0 0 0]; internalField uniform (1 0.5 0);
boundaryField { ".*" { type zeroGradient; } "(west|east|south|north)" { type cyclic; } }
"""


def _write_functions(path, **entries):
    ours = "type insituTune; libs (insituTuneFunctionObject);"
    functions = "".join(f"{name} {{ {ours} {entry} }}" for name, entry in entries.items())
    _write(path, f"functions {{ {functions} }}")


@pytest.mark.slow
def test_cyclic_patches_wrap_in_a_region_and_rotated_ones_are_refused(foam, case):
    system, cut = case / "system", "numberOfSubdomains 2; method simple; coeffs { n (2 1 1); }"
    _write(system / "box/blockMeshDict", CUBE)
    for path in system / "decomposeParDict", system / "box/decomposeParDict":
        _write(path, cut)
    for name in "fvSchemes", "fvSolution":
        (system / "box" / name).write_text((system / name).read_text())
    _write(case / "0/box/U", WIND, "volVectorField")
    seeds = np.random.default_rng(0).uniform(0.1, 0.9, (20, 3))
    options = f"steps = 50\nstep_size = 0.05\nseeds = {seeds.tolist()}\n"
    for name in "wrapped", "ignored":
        (case / f"{name}.toml").write_text(f"{options}output = '{name}.csv'")
    _write_functions(
        system / "boxes",
        wrapped="region box; config wrapped.toml;",
        ignored="region box; config ignored.toml; ignorePatches (west east);",
    )
    printed = foam(
        case,
        "blockMesh -region box\ndecomposePar -region box\n"
        "mpiexec -n 2 postProcess -parallel -region box -time 0 -field U -dict system/boxes",
    )
    assert "FOAM Warning" not in printed
    assert_allclose(_ends(*case.glob("wrapped_*.csv")), seeds + np.array([2.5, 1.25, 0]))
    assert_allclose(_ends(*case.glob("ignored_*.csv"))[:, 0], 0.975, atol=0.025)

    bend = (system / "blockMeshDict").read_text()
    for name, other in ("inlet ", "outlet"), ("outlet", "inlet"):
        turn = "transform rotational; rotationAxis (0 0 1); rotationCentre (0 0 0);"
        bend = bend.replace(
            f"{name} {{ type patch;", f"{name} {{ type cyclic; neighbourPatch {other}; {turn}"
        )
    (system / "blockMeshDict").write_text(bend)
    printed = foam(case, "blockMesh\npostProcess -dict system/controlDict")
    assert "add the entry: ignorePatches (inlet outlet);" in printed
