"""Which runs a sweep makes. The plan is fixed, so a later sweep can go on with it."""

import itertools
import math
from collections.abc import Sequence
from zlib import crc32

from insitu_tune.core.values import SEEDINGS, Settings, Workload, as_count, as_seeding

_PARTICLES = (100, 1_000, 10_000, 100_000, 1_000_000)
_STEPS = (10, 100, 1_000, 10_000)
_MOST_WORK = 10**8  # particle steps, unless the user chose both counts
_GOLDEN = (math.sqrt(5) - 1) / 2


def plan_workloads(
    field: str,
    particles: Sequence[int] = (),
    steps: Sequence[int] = (),
    seedings: Sequence[str] = (),
) -> list[Workload]:
    """Return every combination. An empty list stands for our choice of values."""
    counts = [as_count(count, "particles", minimum=1) for count in particles] or _PARTICLES
    lengths = [as_count(count, "steps", minimum=1) for count in steps] or _STEPS
    workloads = [
        Workload(count, length, as_seeding(seeding), field)
        for count, length, seeding in itertools.product(counts, lengths, seedings or SEEDINGS)
        # Every value that the user gave is kept, with the least of ours at least.
        if count * length <= _MOST_WORK
        or (particles and (steps or length == _STEPS[0]))
        or (steps and count == _PARTICLES[0])
    ]
    return list(dict.fromkeys(workloads))


def trial_settings(workload: Workload, number: int) -> Settings:
    """Return a workload's `number`th settings.

    Batch sizes run from 2 to twice the step count, on a log scale. Steps of the golden
    ratio spread them evenly, however early the sweep stops.
    """
    pair, delay_send = divmod(number, 2)
    fraction = (shuffle_key(workload) + pair * _GOLDEN + delay_send / 2) % 1
    return Settings(round(2 * workload.steps**fraction), bool(delay_send))


def shuffle_key(workload: Workload) -> float:
    """Return a number in [0, 1) that is arbitrary, but the same in every process."""
    label = f"{workload.flow_field} {workload.seeding} {workload.particles} {workload.steps}"
    return crc32(label.encode(errors="replace")) * _GOLDEN % 1
