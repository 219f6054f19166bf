"""Tuned advection inside a simulation: one hook, for Blocks, Conduit Blueprint and VTK."""

from insitu_tune.core.float_traps import traps_masked

with traps_masked():  # importing numba overflows a float
    from insitu_tune.hooks.hook import AdvectionHook
    from insitu_tune.meshes.convert import to_blocks

__all__ = ["AdvectionHook", "to_blocks"]
