"""The cuda kernel through numba-cuda's real arrays, compiler and packing, on a fake driver."""

import gc
import itertools
import re
import shutil
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import Block, Domain, Tracers, advect
from insitu_tune.advection.integrate.parameters import IntegrationParameters
from insitu_tune.advection.parallel.injection import LocalSeeds, inject
from insitu_tune.core.errors import TimeLimitError, TooLargeError
from tests.support import fake_driver
from tests.support.fake_driver import on_fake_gpus
from tests.support.flows import (
    along_x,
    assert_same,
    assert_same_paths,
    rotation,
    sampled,
    scattered,
    share,
    swirl,
)
from tests.support.refined import refined

pytestmark = pytest.mark.parametrize("kernel", ["cuda"], indirect=True)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    return fake_driver.build(tmp_path_factory.mktemp("driver"))


def _laid_out(blocks, separate=False, on_gpu=True):
    from numba import cuda

    def place(values):
        return cuda.to_device(values) if on_gpu else values

    def lay_out(velocity):
        parts = np.moveaxis(velocity, -1, 0)
        return tuple(place(part.copy()) for part in parts) if separate else place(velocity)

    return [replace(block, velocity=lay_out(block.velocity)) for block in blocks]


def _assert_as_on_cpu(found, expected):
    assert_same(found.gather(), expected.gather())
    if expected.paths is not None:
        assert_same_paths(found.gather_paths(), expected.gather_paths())


@contextmanager
def _counted(driver):
    """Yield a dict that then holds how often the driver did what."""
    names = {"cuMemAlloc": "allocations", "cuMemcpy": "copies", "cuLaunchKernel": "launches"}
    before, counts = driver.calls.copy(), {}
    yield counts
    calls = driver.calls - before
    for prefix, name in names.items():
        counts[name] = sum(calls[call] for call in calls if call.startswith(prefix))


def _nothing_is_fused_unasked(driver):
    """NVVM and ptxas may fuse a product with a sum, which the fake driver's runs would not show."""
    from numba.cuda.cudadrv import nvvm

    for each in driver.kernels:
        unfused = nvvm.compile_ir(each._sources, fma=False, arch="compute_80", opt=3).decode()
        assert each.ptx.count("fma.rn.f64") == unfused.count("fma.rn.f64")
        products = set(re.findall(r"mul\.f64\s+(%\w+)", each.ptx))
        terms = re.findall(r"(?:add|sub|neg)\.f64\s+%\w+, ([^;]+);", each.ptx)
        assert not products & set(", ".join(terms).split(", "))


def _every_variant(comm, driver):
    from numba import cuda

    cuda.select_device(comm.rank)
    seeds, settings, both = scattered(30), Settings(4, launch_size=9), (False, True)
    for dtype, stretch in itertools.product((np.float32, np.float64), (1.0, 1.4)):
        grid = sampled(swirl, (9, 5, 5), dtype=dtype, stretch=stretch)
        levels = [grid._replace(velocity=scale * grid.velocity) for scale in (1, -0.5)]
        blocks = [share(level.cut((2, 2, 1), shared=0), comm) for level in levels]
        for unsteady, every in itertools.product(both, (None, 3)):
            how = {"settings": settings, "record_every": every}
            how["until"] = blocks[1] if unsteady else None
            expected = advect(blocks[0], seeds, 7, 0.2, **how)
            for separate, on_gpu in itertools.product(both, both):
                first, second = (_laid_out(each, separate, on_gpu) for each in blocks)
                how["until"] = second if unsteady else None
                _assert_as_on_cpu(advect(first, seeds, 7, 0.2, kernel="cuda", **how), expected)
    assert set(driver.launches) == set(driver.kernels)
    assert len(driver.kernels) == 5  # 2 velocities by 2 observers, and halos: none for a layout
    blocks = share(refined(lambda points, level: 0.6 - points + level / 9, True, 2), comm)
    found = advect(_laid_out(blocks), seeds / 2, 7, 0.2, kernel="cuda")
    _assert_as_on_cpu(found, advect(blocks, seeds / 2, 7, 0.2))
    if comm.rank == 0:
        _nothing_is_fused_unasked(driver)


@pytest.mark.mpi
@pytest.mark.slow  # it compiles every variant for the GPU
def test_every_variant_launches_and_gives_the_cpu_kernels_bits(kernel, library):
    assert on_fake_gpus(library, _every_variant, ranks=2).stderr == ""


def _other_layouts(driver):
    from numba import cuda

    from insitu_tune.advection.backend import gpu_download
    from insitu_tune.advection.kernels.cuda import kernel as cuda_kernel
    from insitu_tune.advection.kernels.cuda import upload

    v, seeds = sampled(swirl, dtype=np.float32).velocity, scattered(40)
    parts = v[:, :, 3, 0], v[:, :, 3, 1].astype(np.float64)

    def blocks(place, dy):
        """Two dimensions, in Fortran's order, of mixed types, and perhaps descending."""
        return [
            Block(tuple(place(np.asfortranarray(c[half])) for c in parts), (n, dy < 0), (0.1, dy))
            for n, half in enumerate([np.s_[:10], np.s_[10:]])
        ]

    # With tiny buffers, every transfer and launch is split.
    with (
        mock.patch.object(upload, "_JOINED_BYTES", 500),
        mock.patch.object(gpu_download, "_GATHERED_WORDS", 50),
        mock.patch.multiple(cuda_kernel, _CHUNK=7, _BUFFER_POINTS=20),
    ):
        for place, dy in itertools.product((np.asarray, cuda.to_device), (0.1, -0.1)):
            hosts, ours = blocks(np.asarray, dy), blocks(place, dy)
            _assert_as_on_cpu(
                advect(ours, seeds, 9, 0.1, kernel="cuda", record_every=2),
                advect(hosts, seeds, 9, 0.1, record_every=2),
            )
            _assert_as_on_cpu(
                Tracers(ours, seeds).advance(ours, 9, 0.1, kernel="cuda"),
                advect(hosts, seeds, 9, 0.1, until=hosts),
            )
    assert advect(ours, np.empty((0, 3)), 9, 0.1, kernel="cuda").counters.steps == 0


def _a_wrapped_ring_grows(driver):
    from insitu_tune.advection.kernels.cuda.kernel import CudaKernel

    domain, seeds = Domain([sampled(rotation).block()]), scattered(60, (0.8, 0.4, 0), (1.2, 0.6, 1))
    parameters, pages, ends = IntegrationParameters(12, 0.1), [], []
    list(inject(domain, LocalSeeds(seeds), parameters, pages.append, None)[1])
    with closing(CudaKernel(domain, parameters, None, "")) as kernel:
        for page in np.split(pages[0], [4, 5, 6, 20]):
            kernel.add(page)
            for _ in range(3):
                ends += [outcome.finished for outcome in kernel.launch(None, 1)]
        while kernel.active:
            ends += [outcome.finished for outcome in kernel.launch(7, 5)]
    found = np.sort(np.concatenate(ends), order="id")["position"]
    np.testing.assert_array_equal(found, advect(domain, seeds, 12, 0.1).gather().positions)
    assert driver.calls["cuMemcpyDtoD"] > 2  # it grew twice, and was copied in two pieces


def _costs(driver):
    domain, seeds = Domain([sampled(rotation).block()]), scattered(6, (0.8, 0.4, 0), (1.2, 0.6, 1))
    for steps in (1, 21):
        with _counted(driver) as counts:
            advect(domain, seeds, steps, 0.1, kernel="cuda", settings=Settings(1))
        assert counts == {"allocations": 5, "copies": 5 + steps, "launches": steps}

    grid = sampled(swirl, (9, 9, 9))
    hosts = grid.cut((3, 3, 3), shared=0)
    for blocks, halos in [(hosts, 0), (_laid_out(hosts), 1)]:
        domain = Domain(blocks)
        with _counted(driver) as counts:
            advect(domain, seeds, 3, 0.1, kernel="cuda")
        assert counts == {"allocations": 5 + halos, "copies": 6 + 2 * halos, "launches": 1 + halos}
    overlapping = _laid_out(grid.cut((3, 3, 3)))
    with _counted(driver) as counts:
        Domain(overlapping).copy()
    assert counts["launches"] == 3  # each side of the shared points, and the copy

    for each in driver.kernels:
        assert 0 < each.parameters <= 34
        assert len(re.findall(r"\b(ld|st)\.\S*[bsu]8\b", each.ptx)) < 10  # a record has 96


def _memory_is_given_back(driver):
    from numba import cuda

    hosts, seeds = sampled(swirl).cut((2, 1, 1), shared=0), scattered(2000)
    blocks = _laid_out(hosts)
    gc.collect()
    cuda.current_context().memory_manager.deallocations.clear()
    theirs, room = dict(driver.allocations), driver.capacity
    advect(blocks, seeds, 5, 0.1, kernel="cuda", record_every=1)
    assert driver.allocations == theirs
    with pytest.raises(TimeLimitError) as late:
        advect(blocks, seeds, 5, 0.1, kernel="cuda", time_limit=1e-9)
    assert driver.allocations == theirs, late
    for spare in (10_000, 100_000):  # too little for the field, and for the particles
        driver.capacity = sum(size for size, _ in theirs.values()) + spare
        with pytest.raises(TooLargeError, match="the GPU has no room") as full:
            advect(hosts, seeds, 5, 0.1, kernel="cuda")
        assert driver.allocations == theirs, full
    driver.capacity = room
    for block, host in zip(blocks, hosts, strict=True):
        np.testing.assert_array_equal(block.velocity.copy_to_host(), host.velocity)


def _the_simulations_context_stays(driver):
    driver.contexts[:] = [1]  # as after cudaSetDevice(1); rank 0 takes GPU 0
    advect([sampled(swirl).block()], scattered(3), 2, 0.1, kernel="cuda")
    assert driver.contexts == [1]
    driver.contexts.clear()


def _fields_that_a_gpu_cannot_read_are_refused(driver):
    from numba import cuda

    hosts, seeds = sampled(swirl).cut((2, 1, 1)), scattered(3)
    driver.contexts.clear()
    with cuda.gpus[1]:
        second = _laid_out(hosts[1:])
    assert advect(second, [[1.5, 0.5, 0.5]], 2, 0.01, kernel="cuda").counters.steps == 2
    with pytest.raises(InputError, match=r"on GPUs \[0, 1\]"):
        advect(_laid_out(hosts[:1]) + second, seeds, 2, 0.1, kernel="cuda")
    interface = second[0].velocity.__cuda_array_interface__
    for change, words in [
        ({"data": (interface["data"][0] + 4, False)}, "aligned to 8 bytes"),
        ({"strides": (2904, 264, 20, 8)}, "aligned to 8 bytes"),
        ({"data": (hosts[1].velocity.ctypes.data, False)}, "not on any GPU"),
    ]:
        velocity = SimpleNamespace(__cuda_array_interface__=interface | change)
        with pytest.raises(InputError, match=words):
            advect([Block(velocity)], seeds, 2, 0.1, kernel="cuda")


def _on_one_rank(comm, driver):
    _the_simulations_context_stays(driver)  # first: numba has yet to meet either GPU
    _other_layouts(driver)
    _a_wrapped_ring_grows(driver)
    _costs(driver)
    _memory_is_given_back(driver)
    _fields_that_a_gpu_cannot_read_are_refused(driver)


@pytest.mark.slow  # it compiles for the GPU
def test_layouts_costs_memory_and_refusals(kernel, library):
    assert on_fake_gpus(library, _on_one_rank).stderr == ""


def _compiles_in_set_up(comm, driver, cold):
    from numba import cuda
    from numba.cuda.core import event

    hosts = share(sampled(along_x).cut((2, 1, 1), shared=0), comm)
    domain = Domain(hosts)
    with event.install_recorder("numba-cuda:run_pass") as passes:
        advect(domain, scattered(3), 0, 0.1, kernel="cuda", record_every=1)
    assert bool(passes.buffer) == (cold and comm.rank == 0)
    assert (len(driver.kernels), driver.launches) == (2, [])
    with cuda.gpus[comm.rank]:
        on_gpu = _laid_out(hosts)
    for blocks in (domain, on_gpu):  # no seed starts on rank 1
        found = advect(blocks, [[0.1, 0.5, 0.5]], 15, 0.1, kernel="cuda", record_every=1)
        assert found.counters.steps == 15
    assert len(driver.kernels) == 2


@pytest.mark.mpi
@pytest.mark.slow  # it compiles for the GPU anew
def test_all_ranks_compile_in_set_up_and_one_says_so(kernel, library, cpu_cache):
    for cold in (True, False):
        done = on_fake_gpus(library, _compiles_in_set_up, cold, ranks=2, env=cpu_cache)
        assert (done.compile_notes, done.stderr) == (cold, "")


def _cannot_run(comm, driver, words):
    from numba.cuda.cudadrv import nvvm

    with (
        mock.patch.object(nvvm, "NVVM", side_effect=OSError("libnvvm.so:\nno such file")),
        pytest.raises(InputError, match=words),
    ):
        advect([sampled(swirl).block()], scattered(3), 2, 0.1, kernel="cuda")


@pytest.mark.parametrize(
    ("gpus", "words"),
    [(0, "no usable GPU .*CUDA_ERROR_NO_DEVICE"), (1, "found a GPU, but not .*NVVM.*no such file")],
)
def test_a_missing_gpu_is_told_from_a_missing_compiler(kernel, library, gpus, words):
    on_fake_gpus(library, _cannot_run, words, gpus=gpus)
