"""Particles and recorded points as tables of any columns, and stop conditions as JSON."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from insitu_tune.advection.analysis.checkpoint.folder import Facts, Table
from insitu_tune.advection.integrate.stop_notation import checked_stops
from insitu_tune.advection.integrate.stops import Plane, Stop, Threshold
from insitu_tune.advection.particles import Particles
from insitu_tune.advection.records import Records


def particle_table(particles: Particles) -> Table:
    """Return the particles' columns by name. Those in a dict are named "member/key"."""
    table: dict[str, Any] = {}
    for member in fields(particles):
        held = getattr(particles, member.name)
        if isinstance(held, dict):
            table |= {f"{member.name}/{key}": column for key, column in held.items()}
        else:
            table[member.name] = held
    return table


def particles_of(tables: Sequence[Table], form: dict[str, Any]) -> Particles:
    """Join tables, of which there may be none."""
    members: dict[str, Any] = {}
    for name, (kind, *width) in form.items():
        member, _, key = name.partition("/")
        joined = np.concatenate([np.empty((0, *width), kind), *(table[name] for table in tables)])
        members[member] = members.get(member, {}) | {key: joined} if key else joined
    return Particles(**members)


def form_of(table: Table) -> dict[str, Any]:
    """Return the type and the width of each column, for a rank that is dealt no such table."""
    return {name: [column.dtype.str, *column.shape[1:]] for name, column in table.items()}


def record_table(records: Records) -> Table:
    return {name: records[name] for name in records.dtype.names or ()}


def records_of(table: Table) -> Records:
    kind = [
        (name, column.dtype.newbyteorder("="), column.shape[1:]) for name, column in table.items()
    ]
    records = np.empty(len(table["id"]), np.dtype(kind, align=True))
    for name, column in table.items():
        records[name] = column
    return records


def stop_facts(stops: Sequence[Stop]) -> list[Facts]:
    return [{name: np.asarray(value).tolist() for name, value in vars(s).items()} for s in stops]


def stops_of(facts: Sequence[Facts]) -> tuple[Stop, ...]:
    return checked_stops([(Plane if "normal" in each else Threshold)(**each) for each in facts])
