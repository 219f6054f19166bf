"""A corpus whose truth is known."""

import itertools
import math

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
