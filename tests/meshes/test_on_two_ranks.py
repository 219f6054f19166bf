"""The cases that need two ranks and no Conduit, in one job."""

import pytest

from tests.meshes.test_blueprint_cells import ranks_with_different_kinds
from tests.meshes.test_device_memory import gpu_arrays_on_rank_1
from tests.meshes.test_mesh_parts import one_rank_has_no_grid
from tests.support.jobs import on_ranks


def _all_cases(comm):
    gpu_arrays_on_rank_1(comm)
    one_rank_has_no_grid(comm)
    ranks_with_different_kinds(comm)


@pytest.mark.mpi
def test_one_ranks_odd_mesh_is_raised_on_both_and_only_a_volume_left_out_gets_a_warning():
    (warning,) = on_ranks(2, _all_cases).stderr.splitlines()
    assert (
        "vtkUnstructuredGrid (unstructured) with no array 'velocity', only []; it is left out"
        in warning
    )
