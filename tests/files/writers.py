"""One small field, written by each format's own library."""

import itertools
import re
from pathlib import Path

import h5py
import netCDF4
import numpy as np
from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk

from insitu_tune.core.boxes import Box
from tests.support.flows import sampled, swirl

GRID = sampled(swirl, (9, 6, 5), low=(1, 2, 3), high=(3, 3, 4), dtype=np.float32)
UNEVEN = sampled(swirl, (9, 6, 5), stretch=1.5)
EVERYTHING = (slice(None),) * 3


def _flat(values):
    return numpy_to_vtk(values.swapaxes(0, 2).reshape(-1, *values.shape[3:]), deep=True)


def image():
    data = vtkCommonDataModel.vtkImageData()
    data.SetExtent(4, 12, 0, 5, 0, 4)
    data.SetOrigin(0, 2, 3)
    data.SetSpacing(0.25, 0.2, 0.25)
    return data


def rectilinear():
    data = vtkCommonDataModel.vtkRectilinearGrid()
    data.SetDimensions(9, 6, 5)
    for axis, line in zip("XYZ", UNEVEN.coords, strict=True):
        getattr(data, f"Set{axis}Coordinates")(numpy_to_vtk(line, deep=True))
    return data


def structured(move=lambda points: points):
    points = move(np.stack(np.meshgrid(*UNEVEN.coords, indexing="ij"), axis=-1))
    data, holder = vtkCommonDataModel.vtkStructuredGrid(), vtkCommonCore.vtkPoints()
    data.SetDimensions(points.shape[:3])
    holder.SetData(_flat(points))
    data.SetPoints(holder)
    return data


def write(path, data, cells=False, binary=False, mode=None, **arrays):
    for name, values in arrays.items():
        array = _flat(values)
        array.SetName(name)
        (data.GetCellData() if cells else data.GetPointData()).AddArray(array)
    legacy = path.suffix == ".vtk"
    writer = vtkIOLegacy.vtkDataSetWriter() if legacy else vtkIOXML.vtkXMLDataSetWriter()
    if binary and legacy:
        writer.SetFileTypeToBinary()
    if mode:
        getattr(writer, f"SetDataModeTo{mode.removesuffix('Raw')}")()
    if mode == "AppendedRaw":
        writer.EncodeAppendedDataOff()
        writer.SetCompressorTypeToNone()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    writer.Write()
    return str(path)


def assert_holds(field, coords, velocity):
    for found, expected in zip(field.coords, coords, strict=True):
        np.testing.assert_allclose(found, expected)
    np.testing.assert_array_equal(field.read(EVERYTHING), velocity)


def checksum_of(field):
    """Worked out in one piece."""
    return f"{field.digest(Box((0, 0, 0), field.shape), field.read(EVERYTHING)):08x}"


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def write_pieces(path, coords, velocity, counts, cells=False, ghosts=0, mode=None):
    """Write a .pvti or .pvtr as a simulation's ranks would. Ghost layers hold rubbish."""
    kind = "ImageData" if path.suffix == ".pvti" else "RectilinearGrid"
    origin, spacing = [c[0] for c in coords], [c[1] - c[0] for c in coords]
    cuts = [
        list(itertools.pairwise(np.linspace(0, len(line) - 1, count + 1).astype(int)))
        for line, count in zip(coords, counts, strict=True)
    ]
    entries = ""
    for number, own in enumerate(itertools.product(*cuts)):
        held = [
            (max(low - ghosts, 0), min(high + ghosts, len(line) - 1))
            for (low, high), line in zip(own, coords, strict=True)
        ]
        data = getattr(vtkCommonDataModel, f"vtk{kind}")()
        data.SetExtent(*np.ravel(held))
        if kind == "ImageData":
            data.SetOrigin(origin)
            data.SetSpacing(spacing)
        else:
            for axis, line, (low, high) in zip("XYZ", coords, held, strict=True):
                getattr(data, f"Set{axis}Coordinates")(numpy_to_vtk(line[low : high + 1], True))
        marks = np.ones(velocity.shape[:3], np.uint8)
        marks[tuple(slice(low, high + (not cells)) for low, high in own)] = 0
        window = tuple(slice(low, high + (not cells)) for low, high in held)
        arrays = {"flow": (velocity + 99 * marks[..., None])[window]}
        arrays |= {"vtkGhostType": marks[window]} if ghosts else {}
        piece = path.with_name(f"{path.stem}_{number}.{path.suffix[2:]}")
        write(piece, data, cells, mode=mode, **arrays)
        entries += f'<Piece Extent="{_words(np.ravel(held))}" Source="{piece.name}"/>\n'
    place = "PCellData" if cells else "PPointData"
    path.write_text(f"""<?xml version="1.0"?>
<VTKFile type="P{kind}" version="0.1" byte_order="LittleEndian">
<P{kind} WholeExtent="{_words(n for line in coords for n in (0, len(line) - 1))}"
 GhostLevel="{ghosts}" Origin="{_words(origin)}" Spacing="{_words(spacing)}">
<{place}><PDataArray type="Float{8 * velocity.itemsize}" Name="flow" NumberOfComponents="3"/>
{'<PDataArray type="UInt8" Name="vtkGhostType"/>' if ghosts else ""}</{place}>
{entries}</P{kind}>
</VTKFile>
""")
    return str(path)


def _words(numbers):
    return " ".join(map(str, numbers))


def write_series(path, files):
    entries = "".join(f'<DataSet timestep="{t}" part="0" file="{name}"/>\n' for t, name in files)
    path.write_text(f'<VTKFile type="Collection"><Collection>\n{entries}</Collection></VTKFile>')
    return str(path)


def write_hdf5(path, arrays, attrs=None, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) > 1 else {}))
            file[name].attrs.update((attrs or {}).get(name, {}))
    return str(path)


def write_netcdf(path, variables, form="NETCDF4"):
    """Each variable is its dimensions, its values as they are to be stored, and attributes."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, (dims, values, *rest) in variables.items():
            values, attrs = np.asarray(values), dict(*rest)
            for dim, size in zip(dims.split(), values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim == "time" else size)
            fill = attrs.pop("_FillValue", None)
            chunks = [min(size, 8) for size in values.shape] if form == "NETCDF4" else None
            options = {"fill_value": fill, "chunksizes": chunks}
            variable = file.createVariable(name, values.dtype, dims.split(), **options)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attrs)
            variable[:] = values
    return str(path)


def components(velocity, names="uvw"):
    """In the order z, y, x."""
    return dict(zip(names, velocity.T, strict=False))


def netcdf_variables(grid, steps=1):
    """Step n has n + 1 times the velocity."""
    scales = np.arange(1, steps + 1, dtype=grid.velocity.dtype)[:, None, None, None]
    return {
        "time": ("time", 6.0 * np.arange(steps), {"units": "hours since 2000-01-01"}),
        **{name: (name, line) for name, line in zip("xyz", grid.coords, strict=True)},
        **{name: ("time z y x", scales * v) for name, v in components(grid.velocity).items()},
    }


def every_format(folder, grid=GRID):
    """Return files that hold the grid, which must be uniform, and need no flags."""
    loose = components(grid.velocity) | dict(zip("xyz", grid.coords, strict=True))
    np.savez(folder / "plain.npz", **loose)
    np.savez_compressed(folder / "packed.npz", **loose)
    data = vtkCommonDataModel.vtkImageData()
    data.SetDimensions(grid.velocity.shape[:3])
    data.SetOrigin([line[0] for line in grid.coords])
    data.SetSpacing([line[1] - line[0] for line in grid.coords])
    cycle = numpy_to_vtk(np.arange(40.0), deep=True)
    cycle.SetName("CYCLE")
    data.GetFieldData().AddArray(cycle)
    points = np.stack(np.meshgrid(*grid.coords, indexing="ij"), axis=-1)
    files = [
        write(folder / "points.vtk", structured(lambda _: points), flow=grid.velocity),
        folder / "plain.npz",
        folder / "packed.npz",
        write_hdf5(folder / "plain.h5", loose),
        write_hdf5(folder / "chunked.h5", loose, chunks=(4, 4, 4), compression="gzip"),
        write_netcdf(folder / "four.nc", netcdf_variables(grid)),
        write_netcdf(folder / "classic.nc", netcdf_variables(grid), "NETCDF3_CLASSIC"),
        write(folder / "text.vtk", data, flow=grid.velocity),
        write(folder / "binary.vtk", data, binary=True),
        write(folder / "packed.vti", data),
        write(folder / "raw.vti", data, mode="AppendedRaw"),
        write(folder / "inline.vti", data, mode="Binary"),
        write(folder / "text.vti", data, mode="Ascii"),
        write_pieces(folder / "image.pvti", *grid, (2, 2, 1)),
        write_pieces(folder / "lines.pvtr", *grid, (2, 1, 2)),
        write_series(folder / "series.pvd", [(0.5, "image.pvti")]),
    ]
    return {Path(file).name: str(file) for file in files}
