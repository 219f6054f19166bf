"""The hook reuses an unchanged layout. Whatever changes, it gives what a full set-up would."""

import gc
import itertools
import weakref
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonDataModel import vtkImageData, vtkRectilinearGrid

from insitu_tune import InputError, InsituTuneError
from insitu_tune.advection import Block
from insitu_tune.advection.mesh import block_table
from insitu_tune.hooks import AdvectionHook
from tests.meshes.test_device_memory import unreadable
from tests.support.flows import reference, sampled, scattered, swirl
from tests.support.jobs import in_turn, on_ranks

SIZE, WIDTH = 5, 0.125  # a part's points along each axis, and their spacing
HIGH = (2.375, 1.125, 0.5)
FIELD = sampled(swirl, (4 * SIZE, 2 * SIZE, SIZE), high=HIGH)
SEEDS = scattered(200, high=HIGH)
OPTIONS = {"seeds": SEEDS, "steps": 12, "step_size": 0.02, "model": None, "learn": False}


class Part:
    """A host's block, which shares no points. `show` edits the same `mesh` in place each time."""

    def __init__(self, i, j, is_listed):
        own = FIELD.velocity[i * SIZE : (i + 1) * SIZE, j * SIZE : (j + 1) * SIZE]
        self.values = own.transpose(2, 1, 0, 3).copy().reshape(-1, 3)
        self.origin, self.spacing = np.array([i, j, 0]) * SIZE * WIDTH, np.full(3, WIDTH)
        self.lines = [np.empty(SIZE) for _ in "xyz"]
        self.bend, self.ghosts, self.flags = 0.0, 0, np.zeros(SIZE**3, np.uint8)
        self.order, self.is_listed = [0, 1, 2], is_listed
        self.mesh = self._make()

    def show(self):
        for line, start, step in zip(self.lines, self.origin, self.spacing, strict=True):
            line[:] = start + step * np.arange(SIZE)
        self.lines[0][2] += self.bend
        self.flags.reshape(-1, SIZE)[:] = np.arange(SIZE) >= SIZE - self.ghosts
        self._edit()
        return self.mesh


class BlockPart(Part):
    def _make(self):
        place = {"origin": self.origin, "spacing": self.spacing}
        place = {"coords": self.lines} if self.is_listed else place
        return Block([], ghosts=[[0, 0], 0, 0], **place)

    def _edit(self):
        values = self.values.reshape(SIZE, SIZE, SIZE, 3).T
        self.mesh.velocity[:] = [values[n] for n in self.order]
        self.mesh.ghosts[0][1] = self.ghosts


class BlueprintPart(Part):
    def _make(self):
        kind = "rectilinear" if self.is_listed else "uniform"
        coordset = {"dims": dict.fromkeys("ijk", SIZE), "origin": {}, "spacing": {}}
        if self.is_listed:
            coordset = {"values": dict(zip("xyz", self.lines, strict=True))}
        field = {"association": "vertex", "topology": "mesh"}
        fields = {"velocity": {"values": {}}, "ascent_ghosts": {"values": self.flags}}
        return {
            "coordsets": {"coords": {"type": kind, **coordset}},
            "topologies": {"mesh": {"type": kind, "coordset": "coords"}},
            "fields": {name: field | values for name, values in fields.items()},
        }

    def _edit(self):
        if not self.is_listed:
            coordset = self.mesh["coordsets"]["coords"]
            coordset["origin"].update(zip("xyz", self.origin.tolist(), strict=True))
            coordset["spacing"].update(zip(("dx", "dy", "dz"), self.spacing.tolist(), strict=True))
        components = (self.values[:, n] for n in self.order)
        self.mesh["fields"]["velocity"]["values"].update(zip("uvw", components, strict=True))


class VtkPart(Part):
    def _make(self):
        grid = vtkRectilinearGrid() if self.is_listed else vtkImageData()
        grid.SetDimensions(SIZE, SIZE, SIZE)
        for axis, line in zip("XYZ", self.lines if self.is_listed else (), strict=False):
            getattr(grid, f"Set{axis}Coordinates")(numpy_to_vtk(line))
        (flags := numpy_to_vtk(self.flags)).SetName("vtkGhostType")
        grid.GetPointData().AddArray(flags)
        return grid

    def _edit(self):
        if not self.is_listed:
            self.mesh.SetOrigin(*self.origin)
            self.mesh.SetSpacing(*self.spacing)
        self.values = np.ascontiguousarray(self.values)
        (array := numpy_to_vtk(self.values)).SetName("velocity")
        for number, axis in enumerate(self.order):
            array.SetComponentName(axis, "XYZ"[number])
        self.mesh.GetPointData().AddArray(array)


HOSTS = list(itertools.product((BlockPart, BlueprintPart, VtkPart), (False, True)))
on_each_host = pytest.mark.parametrize(("host", "is_listed"), HOSTS)


def _parts(comm, host, is_listed):
    """One rank has all. Of more, the first and the last have half each, and the others none."""
    halves = [n for n, rank in enumerate((0, comm.size - 1)) if rank == comm.rank]
    return [host(i, j, is_listed) for i in range(4) if i // 2 in halves for j in range(2)]


def _shown(parts):
    return [part.show() for part in parts]


def _each(change):
    return lambda parts: [change(part) for part in parts]


def _new_values(make):
    """The old array is spoilt, so that reading it would show."""

    def change(part):
        old, part.values = part.values, make(part.values)
        old[:] = 99

    return _each(change)


def _set(name, value):
    return _each(lambda part: setattr(part, name, value))


def _add(name, amount):
    return _each(lambda part: np.add(getattr(part, name), amount, out=getattr(part, name)))


def _flip(part):
    part.origin[2], part.spacing[2] = HIGH[2], -WIDTH


def _swap_places(parts):
    parts[-1].origin[:], parts[-2].origin[:] = parts[-2].origin.copy(), parts[-1].origin.copy()


def _add_part(parts):
    parts.append(added := type(parts[0])(3, 0, parts[0].is_listed))
    added.origin[0] += SIZE * WIDTH


# Each change, whether the layout outlasts it, and whether the particles go elsewhere.
CHANGES = {
    "values in place": (_add("values", 0.25), True, True),
    "addresses": (_new_values(np.copy), True, False),
    "strides": (_new_values(np.asfortranarray), True, False),
    "negative strides": (_new_values(lambda values: values[::-1].copy()[::-1]), True, False),
    "float32": (_new_values(lambda values: values.astype("f4")), True, True),
    "integers": (_new_values(lambda values: (3 * values).astype("i8")), False, True),
    "order of components": (_set("order", [1, 0, 2]), True, True),
    "an axis descends": (_each(_flip), True, True),
    "origin": (_add("origin", [WIDTH, 0, 0]), False, True),
    "origin, off the grid": (_add("origin", [0, WIDTH / 3, 0]), False, True),
    "spacing": (_add("spacing", [0, 0, WIDTH / 2]), False, True),
    "one coordinate": (_set("bend", WIDTH / 4), False, True),
    "ghosts": (_set("ghosts", 1), False, True),
    "two blocks swap places": (_swap_places, False, True),
    "order of blocks": (list.reverse, False, False),
    "a block more": (_add_part, False, True),
    "a block fewer": (list.pop, False, True),
    "no blocks": (list.clear, False, True),
}


@contextmanager
def _hooks(comm, **options):
    """Yield a hook, and one that converts every block and sets up in every cycle."""
    options = {"comm": comm, **OPTIONS, **options}
    with AdvectionHook(**options) as hook, AdvectionHook(**options) as forgetful:
        forgetful._domains._known.learn = forgetful._domains._on_last_layout = lambda *_: None
        yield hook, forgetful


def _outcome(comm, hook, mesh):
    """Return the bits of each rank's particles, or the error, which all ranks must share."""
    try:
        result = hook(mesh)
    except InputError as error:
        result = str(error)
    if isinstance(result, str):
        assert set(comm.allgather(result)) == {result}
    if isinstance(result, str | None):
        return result
    own = result.local
    rows = np.column_stack([own.ids, own.positions, own.steps, own.status_codes])
    return comm.allgather(rows[np.argsort(own.ids)].tobytes())


def changes_on_the_last_rank(comm, host, is_listed, compute):
    with _hooks(comm, compute=compute) as (hook, forgetful):

        def cycle(parts):
            outcome = _outcome(comm, hook, mesh := _shown(parts))
            assert outcome == _outcome(comm, forgetful, mesh), name
            return outcome, hook._domains._layout

        for name, (change, keeps_layout, matters) in CHANGES.items():
            if name == "one coordinate" and not is_listed:
                continue
            cycle(parts := _parts(comm, host, is_listed))
            before, layout = cycle(parts)
            if comm.rank == comm.size - 1:
                change(parts)
            after, next_layout = cycle(parts)
            assert (next_layout is layout) == (keeps_layout or isinstance(after, str)), name
            assert compute != "ends" or (after != before) == matters, name
            for part in parts:
                part.values += 1
            assert cycle(parts)[1] is next_layout, name


@on_each_host
@pytest.mark.parametrize("compute", ["ends", "pathlines"])
def test_no_change_goes_unnoticed(host, is_listed, compute):
    changes_on_the_last_rank(MPI.COMM_SELF, host, is_listed, compute)


@on_each_host
def test_reuse_gives_the_paths_of_an_independent_integrator(host, is_listed):
    parts = _parts(MPI.COMM_SELF, host, is_listed)
    with AdvectionHook(**OPTIONS) as hook:
        for cycle in range(3):
            now = FIELD._replace(velocity=FIELD.velocity + 0.25 * cycle)
            ends = hook(_shown(parts)).gather().positions
            np.testing.assert_allclose(ends, reference(now, SEEDS, 12, 0.02)[0], atol=1e-12)
            CHANGES["values in place"][0](parts)
            CHANGES["addresses"][0](parts)


@on_each_host
def test_periodic_images_follow_the_values_and_the_grid(host, is_listed):
    comm = MPI.COMM_SELF
    parts, outcomes = _parts(comm, host, is_listed), []
    with _hooks(comm, period=(2.5, 1.25, 0.625)) as (hook, forgetful):
        for name in ("addresses", "values in place", "order of blocks", "origin", "spacing"):
            CHANGES[name][0](parts)
            outcomes.append(_outcome(comm, hook, mesh := _shown(parts)))
            assert outcomes[-1] == _outcome(comm, forgetful, mesh), name
    assert outcomes[0] != outcomes[1] == outcomes[2] != outcomes[3]
    assert "the mesh changed in cycle 4: the period 0.625 does not fit" in outcomes[4]


def _move_to_cells(mesh):
    if isinstance(mesh, dict):
        mesh["fields"]["velocity"]["association"] = "element"
    else:
        mesh.GetCellData().AddArray(mesh.GetPointData().GetArray("velocity"))
        mesh.GetPointData().RemoveArray("velocity")


def _add_vector(mesh):
    if isinstance(mesh, dict):
        mesh["fields"]["vorticity"] = mesh["fields"]["velocity"]
    else:
        (array := numpy_to_vtk(np.ones((SIZE**3, 3)), deep=True)).SetName("vorticity")
        mesh.GetPointData().AddArray(array)


@pytest.mark.parametrize(
    ("host", "spoil", "words"),
    [
        (BlockPart, lambda mesh: mesh.velocity.pop(), "needs three velocity components"),
        (BlockPart, lambda mesh: mesh.origin.fill(np.nan), "block 7: origin must be finite"),
        (BlueprintPart, _move_to_cells, "has 125 values, but its mesh has 64"),
        (BlueprintPart, _add_vector, "several vectors"),
        (BlueprintPart, lambda mesh: mesh["coordsets"]["coords"]["dims"].update(i=6), "has 150"),
        (BlueprintPart, lambda mesh: mesh["fields"]["velocity"].update(offsets=[1]), "outside"),
        (BlueprintPart, lambda mesh: mesh["topologies"]["mesh"].update(type="x"), "'mesh' is x"),
        (VtkPart, _move_to_cells, "do not fit its grid"),
        (VtkPart, _add_vector, "several vectors"),
        (VtkPart, lambda mesh: mesh.SetDimensions(5, 5, 6), "do not fit its grid"),
    ],
)
def test_a_known_block_that_goes_bad_is_refused(host, spoil, words):
    mesh = _shown(_parts(MPI.COMM_SELF, host, False))
    with AdvectionHook(**OPTIONS) as hook:
        hook(mesh)
        spoil(mesh[-1])
        with pytest.raises(InputError, match=words):
            hook(mesh)


def test_a_mask_or_the_other_byte_order_is_not_taken_for_the_plain_array():
    plain, comm = FIELD.velocity, MPI.COMM_SELF
    masked = np.ma.masked_greater(plain, 1)
    with _hooks(comm) as (hook, forgetful):
        outcomes = []
        for values in (plain, plain.astype(plain.dtype.newbyteorder()), plain, masked):
            outcomes.append(_outcome(comm, hook, mesh := Block(values, 0, WIDTH)))
            assert outcomes[-1] == _outcome(comm, forgetful, mesh)
    assert outcomes[0] == outcomes[1] == outcomes[2] != outcomes[3]


def _errors_reach_every_rank(comm):
    is_last = comm.rank == comm.size - 1
    for host, is_listed in HOSTS:
        with AdvectionHook(comm=comm, **OPTIONS) as hook:
            good = _shown(_parts(comm, host, is_listed))
            before, layout = _outcome(comm, hook, good), hook._domains._layout
            parts = _parts(comm, host, is_listed)
            if is_last:
                parts[-1].values = unreadable(parts[-1].values)
            assert "the CPU cannot read" in _outcome(comm, hook, _shown(parts))
            assert "not str" in _outcome(comm, hook, [*good, "mesh"] if is_last else good)
            failure = mock.patch.object(layout.halo, "allocate", side_effect=MemoryError)
            failing = failure if is_last else nullcontext()
            with failing, pytest.raises(InsituTuneError, match="Memory"):
                hook(good)
            assert _outcome(comm, hook, good) == before
            assert hook._domains._layout is layout


def test_an_error_leaves_the_layout_usable():
    _errors_reach_every_rank(MPI.COMM_SELF)


def _lets_go(comm, host, is_listed, **options):
    """No collection of cycles is needed, and a result that the host keeps holds no array either."""
    results = []
    with AdvectionHook(comm=comm, **OPTIONS | options) as hook:
        for name in ("addresses", "addresses", "order of blocks", "integers", "NaN", "spacing"):
            parts = _parts(comm, host, is_listed)
            if comm.rank == comm.size - 1:
                (_add("origin", np.nan) if name == "NaN" else CHANGES[name][0])(parts)
            mesh = _shown(parts)
            arrays = [a for p in parts for a in (p.values, p.flags, p.origin, *p.lines)]
            alive = [weakref.ref(a if a.base is None else a.base) for a in arrays]
            gc.disable()
            try:
                results.append(hook.call_or_skip(mesh))
                del parts, mesh, arrays
                if len(results) == 1:  # numba leaves cycles of frames behind when it compiles
                    gc.collect()
                assert not any(each() is not None for each in alive), (name, host, options)
            finally:
                gc.enable()
    assert results[2] is not None


_FTLE = {"compute": "ftle", "seeds": None, "lattice": (4, 3, 2)}


@on_each_host
@pytest.mark.parametrize(
    "options",
    [{}, {"compute": "streamlines"}, {"compute": "pathlines"}, _FTLE, _FTLE | {"window": 1}],
)
def test_no_array_of_the_host_outlives_a_call(host, is_listed, options):
    _lets_go(MPI.COMM_SELF, host, is_listed, **options)


@on_each_host
def test_like_blocks_are_converted_once(host, is_listed):
    parts = _parts(MPI.COMM_SELF, host, is_listed)
    watch = mock.patch.object(block_table, "interior", wraps=block_table.interior)
    with AdvectionHook(**OPTIONS) as hook, watch as interior:
        for _ in range(3):
            hook(_shown(parts))
            assert interior.call_count == 4 + 2 - 1  # once for each new place along an axis
            CHANGES["addresses"][0](parts)


def test_a_moving_mesh_does_not_fill_the_memo():
    with AdvectionHook(**OPTIONS) as hook:
        for cycle in range(100):
            hook(Block(FIELD.velocity, 0, WIDTH + cycle / 1e4))
        assert 0 < len(hook._domains._known.templates) < 70


def _one_collective(comm):
    mesh = _shown(_parts(comm, BlockPart, False))
    with AdvectionHook(comm=comm, **OPTIONS) as hook:
        reader = hook._domains
        first, _ = reader.read(mesh, 0)
        watch = mock.Mock(wraps=reader._channel)
        with (
            mock.patch.object(reader, "_channel", watch),
            mock.patch("insitu_tune.advection.mesh.domain.together") as together,
        ):
            second, _ = reader.read(mesh, 1)
    ((name, (_, message, _), _),) = watch.method_calls
    assert (name, memoryview(message).nbytes, together.called) == ("Allreduce", 80, False)
    assert second.layout.balance_history is first.layout.balance_history


def _balancing_lets_go(comm):
    seeds = scattered(20_000, high=(0.5, 1, 0.5))
    for compute in ("ends", "pathlines"):
        _lets_go(comm, BlockPart, False, compute=compute, seeds=seeds, steps=100, balance=True)


def _changes_for_each_host(comm):
    for (host, is_listed), compute in zip(HOSTS, ["ends", "pathlines", "ends"] * 2, strict=True):
        changes_on_the_last_rank(comm, host, is_listed, compute)


@pytest.mark.mpi
def test_no_change_on_one_rank_goes_unnoticed():
    on_ranks(2, _changes_for_each_host)


@pytest.mark.mpi
def test_on_three_ranks_of_which_one_has_no_blocks():
    on_ranks(3, in_turn, [_one_collective, _errors_reach_every_rank, _balancing_lets_go])
