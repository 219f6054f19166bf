"""Load the fields of a sweep, each with its step size and its label in the corpus."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from insitu_tune.advection.analysis.step_size import choose_step_size
from insitu_tune.advection.integrate.parameters import checked_step_size
from insitu_tune.core.collective import Intracomm, or_world, together
from insitu_tune.core.errors import InputError
from insitu_tune.files import analytic
from insitu_tune.files.loading import LoadedField, load_field


class SweptField(NamedTuple):
    field: LoadedField
    step_size: float
    grid: str


def load_fields(
    sources: Sequence[str],
    step_size: float | None,
    file_options: Mapping[str, Any],
    comm: Intracomm,
) -> dict[str, SweptField]:
    """Return the fields by name, with a block for each rank. Collective."""
    layout = {name: value for name, value in file_options.items() if name != "array"}
    files = [s for s in sources if s.partition(":")[0] not in analytic.NAMES]
    with together(comm):
        if file_options and not files:
            raise InputError(f"--{next(iter(file_options))} was given, but no field is a file")
        given_step = None if step_size is None else checked_step_size(step_size)
    fields: dict[str, SweptField] = {}
    for source in dict.fromkeys(sources or analytic.NAMES):
        field = load_field(source, comm=comm, **(file_options if source in files else {}))
        grid = f"{'x'.join(map(str, field.shape))} {field.checksum}".strip()
        if layout and source in files:  # the same values, placed otherwise, are another flow
            grid += f" {crc32(repr(layout).encode()):08x}"
        name = source if field.name in fields else field.name
        fields[name] = SweptField(field, given_step or _default_step(field), grid)
    return fields


def load_alone(
    sources: Sequence[str], step_size: float | None, file_options: Mapping[str, Any]
) -> dict[str, SweptField]:
    """As `load_fields`, whole and on this process."""
    or_world(None)  # to name the remedy if MPI is missing
    from mpi4py import MPI

    return load_fields(sources, step_size, file_options, MPI.COMM_SELF)


def _default_step(field: LoadedField) -> float:
    """A Cartesian grid keeps its simpler rule: stored corpora label their runs with that step."""
    if not field.is_mesh_file and field.domain.coordinates == "cartesian":
        return half_cell_step(field)
    if (step := choose_step_size(field.domain, None)) is None:
        raise InputError(f"the field {field.name} has no flow to time")
    return step


def half_cell_step(field: LoadedField) -> float:
    """Return the step in which the fastest flow crosses half of a Cartesian grid's usual cell."""
    comm = field.domain.comm
    with together(comm):
        speeds = (np.linalg.norm(layer, axis=-1) for b in field.blocks for layer in b.velocity)
        own = max((float(s[np.isfinite(s)].max(initial=0.0)) for s in speeds), default=0.0)
    if (fastest := max(comm.allgather(own))) == 0:
        raise InputError(f"the field {field.name} has no flow to time")
    cell = min(np.median(np.diff(axis.coords)) for axis in field.domain.axes)
    return float(f"{0.5 * cell / fastest:.2g}")
