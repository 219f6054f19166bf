"""Timings whose truth is known."""

import itertools
import math
import random

from insitu_tune.training.corpus.runs import Setup
from insitu_tune.training.timing.runner import Measurement, Runner

HEADER = "flow_field,seeding,particles,steps,batch_size,delay_send,speedup,ranks,kernel\n"


def peaked_corpus(path):
    """Region seeding gains most at batch 32 without delay send; whole seeding never gains."""
    rows = []
    for field, seeding, particles, steps, power, delay in itertools.product(
        "ab", ("whole", "region"), (10**3, 10**4, 10**5), (10**3, 10**4), range(1, 10), (0, 1)
    ):
        top = 1.6 - 0.3 * delay if seeding == "region" else 0.9
        speedup = top - 0.15 * abs(math.log(2**power / 32))
        rows.append(f"{field},{seeding},{particles},{steps},{2**power},{delay},{speedup},2,cpu\n")
    path.write_text(HEADER + "".join(rows))
    return path


class NoisyRunner(Runner):
    """A runner for which all settings are equal."""

    variables = frozenset(
        {"flow_field", "seeding", "particles", "steps", "batch_size", "delay_send"}
    )

    def __init__(self, ranks=2, fields="abc"):
        self.setups = dict.fromkeys(fields, Setup("m", ranks, "cpu"))
        self._random = random.Random(0)

    def prepare(self, workload, limit):
        return 0.0

    def time(self, settings, limit):
        seconds = self._random.lognormvariate(0, 0.1)
        return Measurement(seconds, seconds, {})
