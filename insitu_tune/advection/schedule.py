"""What the settings decide in the POD loop. The loop, the kernels and the replay all ask here.

A size of None or 0 is "all". Compiled code may call these too.
"""

from insitu_tune.advection.backend.jit import inlined


@inlined
def particles_to_launch(launch_size: int | None, queued: int) -> int:
    """Return how many particles a launch takes from the front of the queue."""
    return min(launch_size or queued, queued)


@inlined
def steps_to_launch(batch_size: int | None, steps: int) -> int:
    """Return the most steps that a particle takes in a launch."""
    return batch_size or steps


@inlined
def communicates(delay_send: bool, queued: int) -> bool:
    """Whether a rank sends its departed particles, and takes in arrivals, after a launch."""
    return not delay_send or not queued
