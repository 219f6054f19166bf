"""One flow, as the meshes of the hosts. It is linear, so any grid gives the same paths."""

import numpy as np

SEEDS = [[0.8, 0.5, 0.4], [1.3, 0.4, 0.5], [1.0, 0.7, 0.3]]
OPTIONS = {"seeds": SEEDS, "steps": 100, "step_size": 0.03, "model": None}
EVEN = np.linspace(0, 1, 9)


def flow(x, y, z):
    """Round the line x = 1, y = 0.5, and slowly up."""
    return 0.5 - y, x - 1, 0.05 + 0 * z


def expected_ends():
    x, y, z = np.transpose(SEEDS)
    turned = (x - 1 + 1j * (y - 0.5)) * np.exp(3j)
    return np.column_stack([turned.real + 1, turned.imag + 0.5, z + 0.15])


def lines_of(half, ghosts=0, uneven=False):
    """The points of one half of the box [0, 2] x [0, 1] x [0, 1]."""
    return [half + np.arange(-ghosts, 9 + ghosts) / 8, EVEN**1.3 if uneven else EVEN, EVEN]


def values_on(lines, on_cells=False, dtype=np.float64):
    """A row for each point or cell, with i fastest."""
    lines = [(line[1:] + line[:-1]) / 2 for line in lines] if on_cells else lines
    z, y, x = np.meshgrid(*lines[::-1], indexing="ij")
    return np.stack(flow(x, y, z), axis=-1).reshape(-1, 3).astype(dtype)


def ghost_marks(lines, on_cells, ghosts, mark):
    marks = np.full([len(line) - on_cells for line in lines[::-1]], mark, np.uint8)
    marks[..., ghosts:-ghosts] = 0
    return marks.ravel()


def blueprint(half, *, uneven=False, on_cells=False, separate=False, ghosts=None, dtype=np.float64):
    """`ghosts` names a ghost field on the cells. Beyond the domain the values are NaN."""
    lines = lines_of(half, 2 * bool(ghosts), uneven)
    values, kind = values_on(lines, on_cells, dtype), "rectilinear" if uneven else "uniform"
    coordset = {"type": kind, "values": dict(zip("xyz", lines, strict=True))}
    if not uneven:
        coordset = {
            "type": kind,
            "dims": dict(zip("ijk", map(len, lines), strict=True)),
            "origin": {"x": lines[0][0], "y": 0.0, "z": 0.0},
            "spacing": dict.fromkeys(("dx", "dy", "dz"), 0.125),
        }
    fields = {}
    if ghosts:
        values[ghost_marks(lines, on_cells, 2, 1) > 0] = np.nan
        marks = ghost_marks(lines, True, 2, 1 if ghosts == "vtkGhostType" else 2)
        fields[ghosts] = {"association": "element", "topology": "mesh", "values": marks}
    parts = [part.copy() if separate else part for part in values.T]
    fields["velocity"] = {
        "association": "element" if on_cells else "vertex",
        "topology": "mesh",
        "values": dict(zip("uvw", parts, strict=True)),
    }
    topology = {"type": kind, "coordset": "coords"}
    return {"coordsets": {"coords": coordset}, "topologies": {"mesh": topology}, "fields": fields}


def vtk_grid(half, *, uneven=False, on_cells=False, ghosts=0):
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData, vtkRectilinearGrid

    lines = lines_of(half, ghosts, uneven)
    grid = vtkRectilinearGrid() if uneven else vtkImageData()
    grid.SetExtent(8 * half - ghosts, 8 * half + 8 + ghosts, 0, 8, 0, 8)
    if uneven:
        for axis, line in zip("XYZ", lines, strict=True):
            getattr(grid, f"Set{axis}Coordinates")(numpy_to_vtk(line, deep=True))
    else:
        grid.SetSpacing(0.125, 0.125, 0.125)
    arrays = {"velocity": (values_on(lines, on_cells), on_cells)}
    if ghosts:
        arrays["velocity"][0][ghost_marks(lines, on_cells, ghosts, 1) > 0] = np.nan
        arrays["vtkGhostType"] = ghost_marks(lines, True, ghosts, 1), True
    for name, (values, cells) in arrays.items():
        (array := numpy_to_vtk(values, deep=True)).SetName(name)
        (grid.GetCellData() if cells else grid.GetPointData()).AddArray(array)
    return grid


def assert_ends(result):
    if (particles := result.gather()) is not None:
        assert particles.status.tolist() == ["done"] * len(SEEDS)
        np.testing.assert_allclose(particles.positions, expected_ends(), atol=1e-6)


def write_config(folder, more=""):
    options = f'seeds = {SEEDS}\nsteps = 100\nstep_size = 0.03\nevery = 2\nlog = "cycles.jsonl"\n'
    (path := folder / "insitu-tune.toml").write_text(f'{options}output = "ends.csv"\n{more}')
    return path


def assert_written(folder, cycles):
    paths = sorted(folder.glob("ends_*"))
    assert [path.name for path in paths] == [f"ends_{cycle:06d}.csv" for cycle in cycles]
    for path in paths:
        ends = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3))
        np.testing.assert_allclose(ends, expected_ends(), atol=1e-6)
