"""Velocities that cannot be read in place give the same bits as those that can."""

import numpy as np
import pytest

from insitu_tune import InputError, TooLargeError
from insitu_tune.advection import Block, Domain, Tracers, advect
from insitu_tune.hooks import AdvectionHook
from tests.support.flows import assert_same, sampled, scattered, share, swirl
from tests.support.jobs import on_ranks

FIRST = np.round(20 * sampled(swirl).velocity)  # whole numbers, which every type holds exactly
SECOND = FIRST[::-1] + 1
RUN = scattered(30), 10, 0.002


def _unaligned(values):
    records = np.zeros(values.shape[:3], [("flag", "u1"), ("velocity", "f8", 3)])
    records["velocity"] = values
    return records["velocity"]


FORMS = {
    name: lambda values, name=name: values.astype(name) for name in (">f4", ">f8", "f2", ">i2", "g")
}
FORMS |= {"unaligned": _unaligned, "masked": np.ma.array}
FORMS["fortran"] = lambda values: np.asfortranarray(values, ">f4")


def _cut(velocity, at=(9,)):
    """Views with halo cells between them; the last has its components apart."""
    *parts, last = np.split(velocity, at)
    parts.append(tuple(last[..., index] for index in range(3)))
    return [Block(part, (0.1 * x, 0, 0), 0.1) for part, x in zip(parts, (0, *at), strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_a_reused_domain_sees_the_new_values(form):
    velocity = FORMS[form](FIRST.copy())
    domain = Domain(_cut(velocity))
    for values in (FIRST, SECOND):
        velocity[...] = values
        assert_same(advect(domain, *RUN).gather(), advect(_cut(values), *RUN).gather())


def test_every_kernel_and_the_hook_take_the_other_byte_order(kernel):
    velocity = np.broadcast_to(np.array([1, 0.5], ">f4"), (9, 9, 2))
    options = {"seeds": [[1, 1, 0]], "steps": 4, "step_size": 0.5, "kernel": kernel}
    with AdvectionHook(**options, model=None) as hook:
        np.testing.assert_allclose(hook(Block(velocity)).gather().positions, [[3, 2, 0]])


@pytest.mark.parametrize("later_cut", [(9,), (4, 15)])
def test_tracers_and_a_second_level_see_the_new_values(later_cut):
    velocity = FIRST.astype(">f8")
    start, later = Domain(_cut(velocity)), Domain(_cut(velocity, later_cut))
    velocity[...] = 2 * FIRST
    tracers = Tracers(start, RUN[0])
    velocity[...] = SECOND
    expected = advect(_cut(2 * FIRST), *RUN, until=_cut(SECOND)).gather()
    assert_same(advect(_cut(2 * FIRST), *RUN, until=later).gather(), expected)
    assert_same(tracers.advance(later, *RUN[1:]).gather(), expected)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_masked_values_are_nan_and_the_mask_may_change(dtype):
    velocity = np.ma.ones((20, 3, 3, 3), dtype) * np.array([1, 0, 0], dtype)
    velocity[10] = np.ma.masked
    domain = Domain([Block(velocity)])
    for wall in (10, 5):
        velocity[wall] = np.ma.masked
        ends = advect(domain, [[0.25, 1, 1]], 30, 0.5).gather()
        assert (ends.positions[0, 0], ends.status[0]) == (wall - 1.25, "invalid")
    assert np.isfinite(velocity.data).all()


def test_a_copy_that_cannot_fit_is_refused():
    huge = np.lib.stride_tricks.as_strided(
        np.zeros(4 * 10**5, ">f4"), (10**5,) * 3 + (3,), (4,) * 4
    )
    with pytest.raises(TooLargeError, match="copy of the >f4 velocity"):
        Domain([Block(huge)])


def _one_rank_converts(comm):
    velocity = FIRST.astype(">f4") if comm.rank else np.ma.array(FIRST.copy(), mask=False)
    domain = Domain(share(_cut(velocity), comm), comm=comm)
    velocity[...] = SECOND
    expected = advect(share(_cut(SECOND), comm), *RUN, comm=comm).gather()
    assert_same(advect(domain, *RUN).gather(), expected)
    if comm.rank == 0:
        velocity[3] = np.ma.masked
    with pytest.raises(InputError, match="make a new Domain"):
        advect(domain, *RUN)


@pytest.mark.mpi
def test_ranks_may_differ_and_a_new_mask_raises_on_all():
    on_ranks(2, _one_rank_converts)
