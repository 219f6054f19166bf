"""Time one workload on 1, 2, 4, ... of the job's ranks. Run it with a core for each rank."""

from statistics import median
from time import perf_counter

from mpi4py import MPI

from benchmarks.tables import print_table
from insitu_tune import Settings
from insitu_tune.advection import advect
from insitu_tune.core.machine import processor
from insitu_tune.files.loading import load_field

FIELD, PARTICLES, STEPS, STEP_SIZE = "turbulence:128", 100_000, 500, 0.004
CASES = [
    (seeding, settings)
    for seeding in ("whole", "region")
    for settings in (Settings(), Settings(32, delay_send=False))
]


def rates(comm: MPI.Intracomm) -> list[float]:
    field = load_field(FIELD, comm=comm)
    seeds = {seeding: field.seeds(PARTICLES, seeding) for seeding, _ in CASES}
    found: list[list[float]] = [[] for _ in CASES]
    for _ in range(3):
        for repeats, (seeding, settings) in zip(found, CASES, strict=True):
            comm.Barrier()
            started = perf_counter()
            result = advect(
                field.domain, seeds[seeding], STEPS, STEP_SIZE, settings=settings, threads=1
            )
            repeats.append(result.counters.steps / max(comm.allgather(perf_counter() - started)))
    return [median(repeats) for repeats in found]


def main() -> None:
    world, rows = MPI.COMM_WORLD, []
    for size in (2**power for power in range(world.size.bit_length())):
        comm = MPI.Intracomm(world.Split(world.rank < size))
        if world.rank < size:
            rows.append([size, *(f"{rate / 1e6:.0f}" for rate in rates(comm))])
        comm.Free()
    if world.rank == 0:
        print(f"Million steps a second on {processor()}\n")
        print_table(["ranks", *(f"{seeding}, {settings}" for seeding, settings in CASES)], rows)


if __name__ == "__main__":
    main()
