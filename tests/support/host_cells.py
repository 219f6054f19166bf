"""The flow of `meshes`, on the curvilinear, unstructured and refined meshes of the hosts."""

import itertools

import numpy as np

from tests.support.meshes import flow

_FACES = (0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)
_PARTS = {  # of a hexahedron, whose point 8 is its centre
    "hex": [range(8)],
    "wedge": [(0, 1, 2, 4, 5, 6), (0, 2, 3, 4, 6, 7)],
    "tet": [(0, a, b, 6) for a, b in itertools.pairwise((1, 2, 3, 7, 4, 5, 1))],
    "pyramid": [(*face[::-1], 8) for face in _FACES],
    "polyhedral": [range(8)],
}
_VTK_TYPES = {"hex": 12, "wedge": 13, "tet": 10, "pyramid": 14, "polyhedral": 42}
SHAPES = [*_PARTS, "mixed"]
SHAPE = 5, 5, 4  # the points of one half


def lattice(half, bend=0.1):
    """Points with i fastest. The halves meet in a bent surface."""
    z, y, x = np.meshgrid(*(np.linspace(0, 1, n) for n in SHAPE[::-1]), indexing="ij")
    return np.column_stack([(x + half + bend * np.sin(3 * y)).ravel(), y.ravel(), z.ravel()])


def velocity_at(points):
    return np.column_stack(flow(*points.T))


def cells_of(half, shape, bend=0.1):
    """Return the points, and each cell's shape and points. A polyhedron has a hexahedron's."""
    points = lattice(half, bend)
    index = np.arange(len(points)).reshape(SHAPE[::-1])
    rounds = [(k, j, i) for k in (0, 1) for j, i in ((0, 0), (0, 1), (1, 1), (1, 0))]
    windows = np.lib.stride_tricks.sliding_window_view(index, (2, 2, 2)).reshape(-1, 2, 2, 2)
    hexes = np.column_stack([windows[:, k, j, i] for k, j, i in rounds])
    rows = np.column_stack([hexes, len(points) + np.arange(len(hexes))])
    shapes = itertools.cycle(["hex", "polyhedral", "pyramid"] if shape == "mixed" else [shape])
    pairs = zip(rows, shapes, strict=False)
    cells = [(name, row[list(part)]) for row, name in pairs for part in _PARTS[name]]
    return np.vstack([points, points[hexes].mean(axis=1)]), cells


def field(values, association="vertex"):
    parts = dict(zip("uvw", values.T, strict=False)) if values.ndim > 1 else values
    return {"association": association, "topology": "mesh", "values": parts}


def _explicit(points, topology):
    coordset = {"type": "explicit", "values": dict(zip("xyz", points.T, strict=True))}
    return {
        "coordsets": {"coords": coordset},
        "topologies": {"mesh": {"coordset": "coords", **topology}},
        "fields": {"velocity": field(velocity_at(points))},
    }


def blueprint_structured(half, bend=0.1):
    dims = {name: count - 1 for name, count in zip("ijk", SHAPE, strict=True)}
    return _explicit(lattice(half, bend), {"type": "structured", "elements": {"dims": dims}})


def blueprint_unstructured(half, shape, bend=0.1):
    points, cells = cells_of(half, shape, bend)
    faces, rows = [], []
    for name, row in cells:
        rows.append(len(faces) + np.arange(6) if name == "polyhedral" else row)
        faces += [row[list(face)] for face in _FACES if name == "polyhedral"]
    topology = {"type": "unstructured", "elements": _elements(shape, rows)}
    if faces:
        topology["subelements"] = _elements("polygonal", faces)
    if shape == "mixed":  # the numbers are the host's choice
        numbers = {name: number for number, name in enumerate(_PARTS)}
        shapes = np.array([numbers[name] for name, _ in cells])
        topology["elements"] |= {"shape_map": numbers, "shapes": shapes}
    return _explicit(points, topology)


def _elements(shape, rows):
    elements = {"shape": shape, "connectivity": np.concatenate(rows).astype(np.int32)}
    if shape in ("mixed", "polyhedral", "polygonal"):
        sizes = np.array([*map(len, rows)])
        elements |= {"sizes": sizes, "offsets": sizes.cumsum() - sizes}
    return elements


def add_array(attributes, name, values):
    from vtkmodules.util.numpy_support import numpy_to_vtk

    (array := numpy_to_vtk(values, deep=True)).SetName(name)
    attributes.AddArray(array)


def with_points(data, points):
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import vtkPoints

    data.SetPoints(held := vtkPoints())
    held.SetData(numpy_to_vtk(points, deep=True))
    add_array(data.GetPointData(), "velocity", velocity_at(points))
    return data


def vtk_structured(half, bend=0.1):
    from vtkmodules.vtkCommonDataModel import vtkStructuredGrid

    (grid := vtkStructuredGrid()).SetDimensions(*SHAPE)
    return with_points(grid, lattice(half, bend))


def vtk_unstructured(half, shape, bend=0.1):
    from vtkmodules.vtkCommonCore import vtkIdList
    from vtkmodules.vtkCommonDataModel import vtkUnstructuredGrid

    points, cells = cells_of(half, shape, bend)
    grid = with_points(vtkUnstructuredGrid(), points)
    grid.Allocate(len(cells))
    for name, row in cells:
        ids = vtkIdList()
        is_stream = name == "polyhedral"
        for each in [6, *(n for f in _FACES for n in (4, *row[list(f)]))] if is_stream else row:
            ids.InsertNextId(int(each))
        grid.InsertNextCell(_VTK_TYPES[name], ids)
    return grid


# Each patch's level, and its first and last cell. Level 0 has cells of 1/8.
PATCHES = [
    (0, (0, 0, 0), (7, 7, 7)),
    (0, (8, 0, 0), (15, 7, 7)),
    (1, (8, 2, 2), (19, 13, 11)),
    (2, (20, 8, 8), (31, 19, 19)),
]


def _patch_values(patch, patches, ghosts=0, averaged=False):
    """Return the velocity, and masks of the ghosts and of the covered cells, with i fastest.

    The velocity is wrong where it must not be read: in ghosts and, unless it is `averaged`, deep
    under a finer level.
    """
    level, low, high = patch
    lines = [np.arange(a - ghosts, b + ghosts + 1) for a, b in zip(low, high, strict=True)]
    cells = np.stack(np.meshgrid(*lines[::-1], indexing="ij")[::-1], -1).reshape(-1, 3)

    def within(first, last):
        return ((cells >= first) & (cells <= last)).all(axis=1)

    is_ghost, covered = ~within(low, high), np.zeros(len(cells), bool)
    values = velocity_at((cells + 0.5) / 2 ** (3 + level))
    for first, last in _children(patch, patches):
        covered |= within(first, last)
        if not averaged:
            values[within(first + 1, last - 1)] = 9.0
    values[is_ghost] = np.nan
    return values, is_ghost, covered


def _children(patch, patches):
    return [np.array(box) // 2 for level, *box in patches if level == patch[0] + 1]


def amrex_domain(patch, patches=PATCHES, ghosts=1, states_level=True, averaged=False):
    """A patch as AMReX publishes it, after Ascent has marked its covered cells as ghosts."""
    level, low, high = patch
    first, last, width = np.subtract(low, ghosts), np.add(high, ghosts), 0.5 ** (3 + level)
    values, is_ghost, covered = _patch_values(patch, patches, ghosts, averaged)

    def named(names, numbers):
        return dict(zip(names, np.asarray(numbers).tolist(), strict=True))

    windows = {"up": {"domain_type": "parent"}} if level else {}
    for number, (start, end) in enumerate(_children(patch, patches)):
        start, end = np.maximum(start, first), np.minimum(end, last)
        box = {"origin": named("ijk", start - first), "dims": named("ijk", end - start + 1)}
        windows[f"down_{number}"] = {"domain_type": "child", **box}
    coordset = {"type": "uniform", "dims": named("ijk", last - first + 2)}
    coordset["origin"] = named("xyz", first * width)
    coordset["spacing"] = dict.fromkeys(("dx", "dy", "dz"), width)
    marks = (is_ghost | covered).astype(np.int32)
    return {
        "state": {"level": level} if states_level else {},
        "coordsets": {"coords": coordset},
        "topologies": {"mesh": {"type": "uniform", "coordset": "coords"}},
        "nestsets": {"nest": {"association": "element", "topology": "mesh", "windows": windows}},
        "fields": {"velocity": field(values, "element"), "ascent_ghosts": field(marks, "element")},
    }


def vtk_amr(own=PATCHES):
    """A vtkOverlappingAMR with these of the patches, blanked by VTK itself."""
    from vtkmodules import vtkCommonDataModel as model

    amr, counts = model.vtkOverlappingAMR(), np.bincount([each[0] for each in PATCHES]).tolist()
    amr.Initialize(counts) if hasattr(model, "vtkAMRMetaData") else amr.Initialize(3, counts)
    amr.SetOrigin([0, 0, 0])
    amr.SetGridDescription(8)  # all three axes
    for level, patches in itertools.groupby(PATCHES, lambda patch: patch[0]):
        amr.SetSpacing(level, widths := [0.5 ** (3 + level)] * 3)
        amr.SetRefinementRatio(level, 2)
        for number, patch in enumerate(patches):
            _, low, high = patch
            amr.SetAMRBox(level, number, model.vtkAMRBox(low, high))
            if patch in own:
                (grid := model.vtkUniformGrid()).SetSpacing(widths)
                grid.SetOrigin(np.multiply(low, widths))
                grid.SetDimensions((np.subtract(high, low) + 2).tolist())
                add_array(grid.GetCellData(), "velocity", _patch_values(patch, PATCHES)[0])
                amr.SetDataSet(level, number, grid)
    model.vtkAMRUtilities.BlankCells(amr)
    return amr
