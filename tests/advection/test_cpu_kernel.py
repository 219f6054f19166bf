"""What only the vector code can get wrong."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain, advect
from insitu_tune.advection.integrate.observers import NoObserver
from insitu_tune.advection.integrate.rk4 import advance
from insitu_tune.advection.integrate.velocities import SteadyVelocity
from insitu_tune.advection.kernels.cpu.lockstep import page_advancer
from insitu_tune.advection.kernels.cpu.slices import new_lanes
from insitu_tune.advection.mesh.interface import NOWHERE
from insitu_tune.advection.mesh.rectilinear import RectilinearGrid
from insitu_tune.advection.records import MOVING, NO_POINTS, PAGE
from tests.support.flows import assert_same, sampled, scattered, swirl
from tests.support.jobs import run, succeeded


@numba.njit
def _step_singly(mesh, velocity, observer, page, step_size, steps):
    for particle in page:
        advance(mesh, velocity, observer, particle, step_size, steps, steps)


@pytest.mark.parametrize("period", [None, (2, None, 1)])
@pytest.mark.parametrize("stretch", [1.0, 1.5])
@pytest.mark.parametrize("shared", [0, 1, 3])
def test_lanes_and_single_steps_end_at_the_same_bits_and_block(period, stretch, shared):
    """Each block's flow differs a little, so a sample from the wrong one of two would show."""
    blocks = sampled(swirl, stretch=stretch, shape=(17, 13, 13)).cut((4, 3, 3), shared)
    del blocks[13]  # a hole
    blocks = [replace(b, velocity=b.velocity * (1 + n / 99)) for n, b in enumerate(blocks)]
    domain, seeds = Domain(blocks, period=period, check_overlap=False), scattered(3000)
    domain.refresh()
    start = np.zeros(len(seeds), MOVING)
    start["position"], start["block"] = seeds, domain.mesh.place(seeds)[0]
    start = start[start["block"] != NOWHERE]
    method = domain.mesh, SteadyVelocity(domain.storage), NoObserver()
    for step_size in (0.02, -0.1, 0.4):
        singly, in_lanes = start.copy(), start.copy()
        _step_singly(*method, singly, step_size, 12)
        advance_page = page_advancer(RectilinearGrid, SteadyVelocity, NoObserver, None)
        advance_page(*method, None, step_size, 12, new_lanes(), in_lanes, 12, NO_POINTS)
        for name in ("position", "steps", "status", "block"):
            assert np.array_equal(in_lanes[name], singly[name]), name
        assert (singly["block"] != start["block"]).mean() > 0.1


@pytest.mark.parametrize("period", [None, (2, None, 1)])
@pytest.mark.parametrize("stretch", [1.0, 1.5])
def test_a_block_a_cell_and_short_launches_give_the_same_bits(period, stretch):
    grid, seeds = sampled(swirl, stretch=stretch, shape=(9, 7, 7)), scattered(2 * PAGE + 17)
    cut = Domain(grid.cut((8, 6, 6)), period=period, check_overlap=False)
    whole = Domain([grid.block()], period=period, check_overlap=False)
    for step_size in (0.02, 0.4):
        expected = advect(whole, seeds, 12, step_size).gather()
        assert_same(advect(cut, seeds, 12, step_size).gather(), expected)
        settings = Settings(5, launch_size=PAGE - 3)
        assert_same(advect(whole, seeds, 12, step_size, settings=settings).gather(), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nothing_past_the_arrays_end_is_read(dtype):
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    first_page = np.frombuffer(memory, dtype, mmap.PAGESIZE // np.dtype(dtype).itemsize)
    guard = ctypes.c_void_p(first_page.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    velocity = first_page[-24:].reshape(2, 2, 2, 3)
    velocity[...] = 0.01
    assert advect([Block(velocity)], [[0.5, 0.5, 0.5]], 10, 1.0).counters.steps == 10


_PRINT_ENDS = """
from insitu_tune.advection import advect
from tests.support.flows import sampled, scattered, swirl
print(advect(sampled(swirl).cut((2, 1, 1)), scattered(50), 30, 0.1).gather().positions.tolist())
"""


@pytest.mark.slow  # it compiles the kernel anew
def test_a_processor_without_wide_vectors_or_fma_gives_the_same_bits():
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    outputs = [succeeded(run([sys.executable, "-c", _PRINT_ENDS], env)) for env in (None, plain)]
    assert outputs[0].stdout == outputs[1].stdout


_CROSS_COMPILE = """
import re
import llvmlite.binding as llvm
from insitu_tune.advection.backend import jit
from insitu_tune.advection.kernels.cpu.lockstep import *

entry = page_advancer(RectilinearGrid, SteadyVelocity, NoObserver, None)
dispatcher = jit.numba.njit(entry._signature, **jit._OPTIONS)(entry._function)
code = re.sub(r"(?m)^target .*", "", dispatcher.inspect_llvm(entry._signature))
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
for triple, cpu in [("aarch64-linux-gnu", "generic"), ("powerpc64le-linux-gnu", "pwr9")]:
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1)
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = triple, str(machine.target_data)
    print(*set(machine.emit_assembly(module).split()))
"""


@pytest.mark.slow  # it compiles the kernel anew
def test_the_kernel_compiles_to_vector_code_for_arm_and_power():
    arm, power = succeeded(run([sys.executable, "-c", _CROSS_COMPILE])).stdout.splitlines()
    assert "fmla" in arm.split()
    assert "xvmaddadp" in power.split()
