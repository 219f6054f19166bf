"""Runs a page's Python examples, and reads what they leave behind."""

import numpy as np
from mpi4py import MPI

from insitu_tune import Settings
from insitu_tune.advection import Block, Domain
from insitu_tune.runtime.cycle_log import read_cycle_log
from tests.support.flows import sampled, swirl
from tests.support.pages import code_blocks


class _Mesh(list):
    seed_count = 1000


def given():
    """What the examples leave to the reader's simulation."""
    velocity = sampled(swirl).velocity
    mesh, cell = _Mesh([Block(velocity, spacing=0.1)]), (0.1, 0.1, 0.1)
    names = {"comm": MPI.COMM_WORLD, "simulation": range(2), "mesh": mesh, "time": None}
    names |= {"my_advection": lambda batch_size, delay_send: 100, "settings": Settings()}
    names |= {"velocity": velocity, "corner": (0, 0, 0), "spacing": cell, "domain": Domain(mesh)}
    names |= dict(zip("uvw", np.moveaxis(velocity, 3, 0), strict=True))
    return names | dict(zip(("dx", "dy", "dz", "Lx", "Lz"), (*cell, 2.1, 1.1), strict=True))


def fewer(code):
    return code.replace("100_000", "1_000")


def logged(*keys):
    return [tuple(record[key] for key in keys) for record in read_cycle_log("cycles.jsonl")]


def read_table(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


def run_examples(name):
    names = given()
    for code in code_blocks(name, "python"):
        exec(fewer(code), names)
    return names
