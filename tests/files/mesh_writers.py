"""One linear flow in the unit cube, in each format of meshes.

A mesh has 8 by 6 by 4 cells. Those with values on points are bent. Where a format has time steps,
the flow is twice as fast in the second, at the time `LATER`.
"""

import itertools

import h5py
import netCDF4
import numpy as np
from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkIOHDF import vtkHDFWriter

from tests.files.writers import write

CELLS, LATER = (8, 6, 4), 0.5
_CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
_SIDES = [(0, 4, 7, 3), (1, 2, 6, 5), (0, 1, 5, 4), (3, 7, 6, 2), (0, 3, 2, 1), (4, 5, 6, 7)]
_HALVES = np.s_[:5], np.s_[4:]


def flow(points):
    x, y, _ = np.moveaxis(np.asarray(points) - 0.5, -1, 0)
    return np.stack([-y, x, 0.1 * x], axis=-1)


def heat(points):
    """A scalar, which is the flow's second component plus 2."""
    return np.asarray(points)[..., 0] + 1.5


def exact(seeds, time):
    x, y, z = (np.asarray(seeds) - 0.5).T
    cos, sin = np.cos(time), np.sin(time)
    rise = 0.1 * (x * sin + y * (cos - 1))
    return 0.5 + np.stack([x * cos - y * sin, x * sin + y * cos, z + rise], axis=-1)


def lattice(bend=0.04):
    lines = [np.linspace(0, 1, cells + 1) for cells in CELLS]
    points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    return points + bend * np.sin(3 * np.roll(points, 1, axis=-1))


def hexahedra(points):
    """Return the points as a list, and each cell's rows of it."""
    rows = np.arange(points[..., 0].size).reshape(points.shape[:3])
    windows = np.lib.stride_tricks.sliding_window_view(rows, (2, 2, 2))
    return points.reshape(-1, 3), np.stack([windows[..., *c].ravel() for c in _CORNERS], axis=1)


def _text(values):
    return "\n".join(" ".join(map(str, np.atleast_1d(row))) for row in values) + "\n"


def _add(home, name, values):
    array = numpy_to_vtk(np.ascontiguousarray(values), deep=True)
    array.SetName(name)
    home.AddArray(array)


def structured(points, first=0, speed=1):
    data, holder = vtkCommonDataModel.vtkStructuredGrid(), vtkCommonCore.vtkPoints()
    data.SetExtent(first, first + len(points) - 1, 0, CELLS[1], 0, CELLS[2])
    holder.SetData(numpy_to_vtk(rows := points.swapaxes(0, 2).reshape(-1, 3), deep=True))
    data.SetPoints(holder)
    _add(data.GetPointData(), "v", speed * flow(rows))
    _add(data.GetPointData(), "T", heat(rows))
    return data


def unstructured(points, speed=1):
    converter = vtkAppendFilter()
    converter.AddInputData(structured(points, speed=speed))
    converter.Update()
    data = converter.GetOutput()
    _add(data.GetCellData(), "v", np.zeros((data.GetNumberOfCells(), 3)))  # the points' counts
    _add(data.GetCellData(), "T", np.zeros(data.GetNumberOfCells()))
    return data


def _saved(writer, path, data):
    writer.SetFileName(str(path))
    writer.SetInputData(data)
    writer.Write()
    return path


def index(path, kind, entries, attributes=""):
    inside = "\n".join(entries)
    path.write_text(
        f'<VTKFile type="{kind}">\n<{kind} {attributes}>\n{inside}\n</{kind}></VTKFile>'
    )
    return path


def pvtu(path, speed=1):
    names = [f"{path.stem}_{n}.vtu" for n in range(2)]
    for name, half in zip(names, _HALVES, strict=True):
        write(path.with_name(name), unstructured(lattice()[half], speed))
    return index(path, "PUnstructuredGrid", [f'<Piece Source="{name}"/>' for name in names])


def pvts(path):
    entries = []
    for first, half in zip((0, 4), _HALVES, strict=True):
        name = f"{path.stem}_{first}.vts"
        write(path.with_name(name), structured(lattice()[half], first))
        entries.append(f'<Piece Extent="{first} {first + 4} 0 6 0 4" Source="{name}"/>')
    return index(path, "PStructuredGrid", entries, 'WholeExtent="0 8 0 6 0 4"')


def pvd(path):
    names = [pvtu(path.with_name(f"step{n}.pvtu"), n).name for n in (1, 2)]
    entries = [f'<DataSet timestep="{LATER * n}" file="{name}"/>' for n, name in enumerate(names)]
    return index(path, "Collection", entries)


def _image(origin, spacing, cells, on_cells):
    data = vtkCommonDataModel.vtkImageData()
    data.SetDimensions(*np.add(cells, 1))
    data.SetOrigin(*origin)
    data.SetSpacing(*spacing)
    places = np.indices(np.add(cells, not on_cells)).T.reshape(-1, 3) + 0.5 * on_cells
    values = flow(origin + places * spacing)
    _add(data.GetCellData() if on_cells else data.GetPointData(), "v", values)
    _add(data.GetCellData() if on_cells else data.GetPointData(), "T", values[:, 1] + 2)
    return data, values


def vtm(path):
    """An image beside an unstructured grid, and a surface that has no arrays."""
    wall, blocks = vtkCommonDataModel.vtkPolyData(), vtkCommonDataModel.vtkMultiBlockDataSet()
    wall.SetPoints((right := unstructured(lattice(0)[4:])).GetPoints())
    wall.Allocate(1)
    wall.InsertNextCell(5, 3, [0, 1, 5])
    left, _ = _image((0, 0, 0), np.divide(1, CELLS), (4, 6, 4), False)
    for number, block in enumerate([left, wall, right]):
        blocks.SetBlock(number, block)
    return _saved(vtkIOXML.vtkXMLMultiBlockDataWriter(), path, blocks)


_PATCHES = [(0, (0, 0, 0), (8, 8, 8)), (1, (4, 4, 4), (4, 8, 8)), (1, (8, 4, 4), (4, 8, 8))]


def _patch(level, low, cells):
    spacing = np.full(3, 1 / (8 << level))
    return _image(low * spacing, spacing, cells, True)


def vthb(path):
    entries = []
    for number, (level, low, cells) in enumerate(_PATCHES):
        data, _ = _patch(level, low, cells)
        flags = np.zeros(cells, np.uint8)
        flags[2:6, 2:6, 2:6] = 8 * (level == 0)  # refined
        write(path.with_name(f"patch{number}.vti"), data, True, vtkGhostType=flags)
        entries.append(f'<Block level="{level}"><DataSet file="patch{number}.vti"/></Block>')
    return index(path, "vtkOverlappingAMR", entries)


def amrex(folder, time=0.0, speed=1, coordinates=0, first=0):
    """`first` is the index of the domain's first cell on level 0."""

    def box(level, low, cells):
        low = np.add(low, first << level)
        ends = (",".join(map(str, end)) for end in (low, np.add(low, cells) - 1))
        return "(({}) ({}) (0,0,0))".format(*ends)

    names = ["T", "x_velocity", "y_velocity", "z_velocity"]
    domains = f"{box(0, (0, 0, 0), (8, 8, 8))} {box(1, (0, 0, 0), (16, 16, 16))}"
    header = ["HyperCLaw-V1.1", 4, *names, 3, time, 1, "0 0 0", "1 1 1", 2, domains, "0 0"]
    header += ["0.125 0.125 0.125", "0.0625 0.0625 0.0625", coordinates, 0]
    for level in (0, 1):
        (folder / f"Level_{level}").mkdir(parents=True)
        patches, content, places = [p[1:] for p in _PATCHES if p[0] == level], b"", []
        header += [f"{level} {len(patches)} {time}", 0]
        for low, cells in patches:
            size, values = 8 << level, speed * _patch(level, low, cells)[1]
            header += [f"{a / size} {(a + n) / size}" for a, n in zip(low, cells, strict=True)]
            places.append(f"FabOnDisk: Cell_D_00000 {len(content)}")
            real = "((8, (64 11 52 0 1 12 0 1023)),(8, (8 7 6 5 4 3 2 1)))"
            content += f"FAB {real}{box(level, low, cells)} 4\n".encode()
            content += np.vstack([values[:, 1] + 2, values.T]).astype("<f8").tobytes()
        header.append(f"Level_{level}/Cell")
        extremes = ["", f"{len(patches)},4", *["0,0,0,0,"] * len(patches)] * 2
        boxes = [box(level, *patch) for patch in patches]
        listed = [1, 1, 4, 0, f"({len(patches)} 0", *boxes, ")", len(patches)]
        (folder / f"Level_{level}/Cell_H").write_text(_text([*listed, *places, *extremes]))
        (folder / f"Level_{level}/Cell_D_00000").write_bytes(content)
    (folder / "Header").write_text(_text(header))
    return folder


def vtkhdf(path):
    parts = vtkCommonDataModel.vtkPartitionedDataSet()
    for number, half in enumerate(_HALVES):
        parts.SetPartition(number, unstructured(lattice()[half]))
    return _saved(vtkHDFWriter(), path, parts)


def exodus(path, part=np.s_[:], form="NETCDF3_64BIT_OFFSET"):
    points, cells = hexahedra(lattice()[part])
    sizes = {"len_name": 33, "time_step": None, "num_dim": 3, "num_nodes": len(points)}
    sizes |= {"num_elem": len(cells), "num_el_blk": 1, "num_el_in_blk1": len(cells)}
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.setncatts({"api_version": np.float32(8), "version": np.float32(8), "title": "flow"})
        file.setncatts({"floating_point_word_size": np.int32(8), "file_size": np.int32(1)})
        for name, size in (sizes | {"num_nod_per_el1": 8, "num_nod_var": 4}).items():
            file.createDimension(name, size)

        def put(name, kind, dims, values, **attributes):
            variable = file.createVariable(name, kind, dims.split())
            variable.setncatts(attributes)
            variable[:] = values

        put("time_whole", "f8", "time_step", [0, LATER])
        put("eb_status", "i4", "num_el_blk", [1])
        put("eb_prop1", "i4", "num_el_blk", [1], name_="ID")
        file["eb_prop1"].renameAttribute("name_", "name")
        put("connect1", "i4", "num_el_in_blk1 num_nod_per_el1", cells + 1, elem_type="HEX8")
        names = np.array(["vel_x", "vel_y", "vel_z", "T"], "S33").view("S1").reshape(4, 33)
        put("name_nod_var", "S1", "num_nod_var len_name", names)
        put("vals_nod_var4", "f8", "time_step num_nodes", [heat(points)] * 2)
        for n, axis in enumerate("xyz"):
            put(f"coord{axis}", "f8", "num_nodes", points[:, n])
            values = np.outer([1, 2], flow(points)[:, n])
            put(f"vals_nod_var{n + 1}", "f8", "time_step num_nodes", values)
    return path


def exodus_in_parts(path):
    for number, half in enumerate(_HALVES):
        exodus(path.with_suffix(f".{number}"), half, "NETCDF4")


def cgns(path):
    """Two structured zones, with the conserved variables."""

    def node(parent, name, label, values=None):
        if isinstance(values, str):
            values = np.frombuffer(values.encode(), np.int8)
        kinds = {"int8": "C1", "int32": "I4", "float32": "R4", "float64": "R8"}
        group = parent.create_group(name, track_order=True)
        describe(group, name, label, "MT" if values is None else kinds[values.dtype.name])
        group.attrs["flags"] = np.int32([1])
        if values is not None:
            group[" data"] = values
        return group

    def describe(group, name, label, kind):
        for key, text, size in ("name", name, 33), ("label", label, 33), ("type", kind, 3):
            group.attrs[key] = np.array(text, f"S{size}")

    with h5py.File(path, "w", track_order=True) as file:
        describe(file, "HDF5 MotherNode", "Root Node of HDF5 File", "MT")
        file[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", np.int8)
        file[" hdf5version"] = np.frombuffer(b"HDF5 Version 1.10.0".ljust(33, b"\0"), np.int8)
        node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.float32([3.4]))
        base = node(file, "Base", "CGNSBase_t", np.int32([3, 3]))
        for number, half in enumerate(_HALVES):
            points = lattice()[half]
            sizes = np.int32([points.shape[:3], np.subtract(points.shape[:3], 1), (0, 0, 0)])
            zone = node(base, f"Zone{number}", "Zone_t", sizes)
            node(zone, "ZoneType", "ZoneType_t", "Structured")
            grid = node(zone, "GridCoordinates", "GridCoordinates_t")
            solution = node(zone, "FlowSolution", "FlowSolution_t")
            node(solution, "T", "DataArray_t", heat(points).T)
            node(solution, "Density", "DataArray_t", np.full(points.T.shape[1:], 2.0))
            for axis, place, speed in zip("XYZ", points.T, flow(points).T, strict=True):
                node(grid, f"Coordinate{axis}", "DataArray_t", place)
                node(solution, f"Momentum{axis}", "DataArray_t", 2 * speed)
    return path


def ensight(path):
    points, cells = hexahedra(lattice())
    geometry = ["flow", "flow", "node id off", "element id off", "part", 1, "fluid", "coordinates"]
    geometry += [len(points), *points.T.ravel(), "hexa8", len(cells), *(cells + 1)]
    path.with_suffix(".geo").write_text(_text(geometry))
    path.with_suffix(".t").write_text(_text(["T", "part", 1, "coordinates", *heat(points)]))
    for n in (1, 2):
        values = ["v", "part", 1, "coordinates", *(n * flow(points).T.ravel())]
        path.with_suffix(f".v{n}").write_text(_text(values))
    path.write_text(
        f"FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: {path.stem}.geo\nVARIABLE\n"
        f"scalar per node: T {path.stem}.t\n"
        f"vector per node: 1 v {path.stem}.v*\nTIME\ntime set: 1\nnumber of steps: 2\n"
        f"filename start number: 1\nfilename increment: 1\ntime values: 0 {LATER}\n"
    )
    return path


def plot3d(path, solution=None, speed=1, as_text=False):
    """Two grids, as text or in Fortran's records."""
    grids = [lattice()[half].T for half in _HALVES]
    sizes = [np.int32([2]), np.int32([grid.shape[:0:-1] for grid in grids])]
    values = []
    for grid in grids:
        density = np.full((1, *grid.shape[1:]), 2.0)
        values += [
            np.ones(4),
            np.vstack([density, 2 * speed * flow(grid.T).T, heat(grid.T).T[None]]),
        ]
    for file, records in (path, grids), (solution or path.with_suffix(".q"), values):
        if as_text:
            file.write_text("".join(_text(record.ravel()) for record in [*sizes, *records]))
        else:
            marked = ([np.int32(r.nbytes), r, np.int32(r.nbytes)] for r in [*sizes, *records])
            file.write_bytes(b"".join(part.tobytes() for parts in marked for part in parts))
    return path


def _faces(cells):
    """Return the inner faces as (points, owner, neighbour), and the outer as (points, owner)."""
    found = {}
    for (number, cell), side in itertools.product(enumerate(cells), _SIDES):
        face = cell[list(side)]
        found.setdefault(frozenset(face.tolist()), [face]).append(number)
    return ([face for face in found.values() if len(face) == size] for size in (3, 2))


def fluent(path):
    points, cells = hexahedra(lattice(0))
    text = f'(0 "a grid")\n(2 3)\n(10 (0 1 {len(points):x} 0 3))\n(12 (0 1 {len(cells):x} 0))\n'
    inner, outer = _faces(cells)
    text += f"(13 (0 1 {len(inner) + len(outer):x} 0))\n"
    text += f"(10 (1 1 {len(points):x} 1 3)(\n{_text(points)}))\n(12 (2 1 {len(cells):x} 1 4))\n"
    for zone, first, kind, faces in (3, 1, 2, inner), (4, len(inner) + 1, 3, outer):
        rows = [[f"{n + 1:x}" for n in (*face[::-1], *[*sides, -1][:2])] for face, *sides in faces]
        text += f"(13 ({zone} {first:x} {first + len(faces) - 1:x} {kind} 4)(\n{_text(rows)}))\n"
    path.write_text(f"{text}(39 (2 fluid fluid)())\n(39 (3 interior in)())\n(39 (4 wall out)())\n")
    data = b'(0 "values")\n'
    centres = points[cells].mean(axis=1)
    for number, values in zip((3, 111, 112, 113), [heat(centres), *flow(centres).T], strict=True):
        data += f"(3300 ({number} 2 1 0 0 1 {len(cells)})\n(".encode() + values.tobytes()
        data += b")\nEnd of Binary Section   3300)\n"
    path.with_suffix(".dat").write_bytes(data)
    return path


def openfoam(case, parts=(np.s_[:],)):
    """A closed box whose walls are at rest. With two `parts` it is decomposed."""

    def save(path, kind, body):
        path.parent.mkdir(parents=True, exist_ok=True)
        header = f"version 2.0; format ascii; class {kind}; object {path.name};"
        path.write_text(f"FoamFile\n{{\n{header}\n}}\n{body}\n")

    def listed(rows, prefix=""):
        items = (f"{prefix}({' '.join(map(str, r))})" if np.ndim(r) else r for r in rows)
        return f"{len(rows)}\n(\n{_text(items)})"

    save(case / "system/controlDict", "dictionary", "")
    for number, part in enumerate(parts):
        folder = case / f"processor{number}" if len(parts) > 1 else case
        points, cells = hexahedra(lattice(0)[part])
        inner, outer = _faces(cells)
        inner.sort(key=lambda face: face[1:])
        patches = {("walls", "wall"): [f for f in outer if (points[f[0], 0] != 0.5).any()]}
        if shared := [face for face in outer if (points[face[0], 0] == 0.5).all()]:
            patches[f"procBoundary{number}to{1 - number}", "processor"] = shared
        faces, boundary, conditions = list(inner), [], ""
        for (name, kind), own in patches.items():
            boundary.append(f"{name} {{ type {kind}; nFaces {len(own)}; startFace {len(faces)}; }}")
            condition = "noSlip" if kind == "wall" else "processor; value uniform (9 9 9)"
            conditions, faces = f"{conditions}{name} {{ type {condition}; }}\n", faces + own
        mesh = folder / "constant/polyMesh"
        save(mesh / "points", "vectorField", listed(points))
        save(mesh / "faces", "faceList", listed([face[0] for face in faces], "4"))
        save(mesh / "owner", "labelList", listed([face[1] for face in faces]))
        save(mesh / "neighbour", "labelList", listed([face[2] for face in inner]))
        save(mesh / "boundary", "polyBoundaryMesh", listed(boundary))
        for speed, time in (1, "0"), (2, str(LATER)):
            values = listed(speed * flow(points[cells].mean(axis=1)))
            body = (
                f"dimensions [0 1 -1 0 0 0 0];\ninternalField nonuniform List<vector> {values};\n"
            )
            save(folder / time / "U", "volVectorField", f"{body}boundaryField {{\n{conditions}}}")
            values = listed(heat(points[cells].mean(axis=1)))
            body = f"dimensions [0 0 0 1 0 0 0];\ninternalField nonuniform List<scalar> {values};\n"
            walls = conditions.replace("noSlip", "zeroGradient").replace("(9 9 9)", "9")
            save(folder / time / "T", "volScalarField", f"{body}boundaryField {{\n{walls}}}")
    return case


def _legacy(path, data):
    writer = vtkIOLegacy.vtkDataSetWriter()
    writer.SetFileTypeToBinary()
    return _saved(writer, path, data)


WRITERS = {
    "a.vtu": lambda path: write(path, unstructured(lattice())),
    "a.vts": lambda path: write(path, structured(lattice())),
    "cells.vtk": lambda path: write(path, unstructured(lattice())),
    "bent.vtk": lambda path: _legacy(path, structured(lattice())),
    "a.pvtu": pvtu,
    "a.pvts": pvts,
    "a.pvd": pvd,
    "a.vtm": vtm,
    "a.vthb": vthb,
    "a.vtkhdf": vtkhdf,
    "a.exo": exodus,
    "b.e.2.0": exodus_in_parts,
    "a.cgns": cgns,
    "a.case": ensight,
    "a.xyz": plot3d,
    "text.x": lambda path: plot3d(path, as_text=True),
    "a.cas": fluent,
    "plt00000": amrex,
    "whole": openfoam,
    "decomposed": lambda path: openfoam(path, _HALVES),
}


def every_mesh_format(folder):
    """Write each in a folder of its own."""
    for name, writer in WRITERS.items():
        (folder / name).mkdir()
        writer(folder / name / name)
    return {name: folder / name / name for name in WRITERS}
