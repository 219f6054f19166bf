"""Print what the benchmarks measure, as Markdown."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def print_table(headings: list[str], rows: list[list[Any]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def with_interval(samples: ArrayLike, form: str = ".2f") -> str:
    """Return the median, with its 95% bootstrap interval.

    Given a row of samples for each of several cases, return the geometric mean of their medians.
    """
    cases = np.atleast_2d(samples)
    draws = np.random.default_rng(0).choice(cases, (2_000, cases.shape[1]), axis=1)
    middle, resampled = (np.log(np.median(each, axis=-1)).mean(axis=0) for each in (cases, draws))
    low, high = np.exp(np.quantile(resampled, (0.025, 0.975)))
    return f"{np.exp(middle):{form}} ({low:{form}} to {high:{form}})"
