"""Kernels: many particles on one device. `interface.py` says what a kernel does."""

from importlib import import_module
from typing import NamedTuple

from insitu_tune.advection.kernels.cpu.kernel import SplitStepKernel
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.core.errors import InputError


class KernelTraits(NamedTuple):
    """What is known of a kernel without its library.

    Attributes:
        class_name: The class lies in the `kernel.py` of the folder of the kernel's name.
        meshes: The kinds of mesh that it takes, besides a rectilinear grid.
        has_devices: Its name may go on with one, as in "viskores:serial".
        needs_whole_blocks: Its bits depend on a block's extent, so `balance` must not copy a part.
        pilots_on_cpu: It costs so much to set up that the cpu kernel runs the pilot of `balance`.
    """

    class_name: str
    meshes: tuple[str, ...] = ()
    takes_two_levels: bool = True
    has_devices: bool = False
    needs_whole_blocks: bool = False
    pilots_on_cpu: bool = False


_KERNELS = {
    "cpu": KernelTraits("CpuKernel", ("refined", "cells")),
    "cuda": KernelTraits("CudaKernel", ("refined",)),
    "viskores": KernelTraits(
        "ViskoresKernel",
        takes_two_levels=False,
        has_devices=True,
        needs_whole_blocks=True,  # the toolkit counts from a block's corner, in float32
        pilots_on_cpu=True,
    ),
}
_MESH_WORDS = {"refined": "a refined mesh (AMR)", "cells": "a curvilinear or unstructured mesh"}


def find_kernel(
    name: str,
    unsteady: bool = False,
    mesh: str = "rectilinear",
    *,
    courant: object = None,
    stop: object = None,
    coordinates: str | None = None,
) -> tuple[type[Kernel], str]:
    """Return the class of the kernel called `name`, importing it only now, and any device named."""
    base, colon, device = str(name).partition(":")
    if not (traits := _KERNELS.get(base)) or (colon and not traits.has_devices):
        raise InputError(f"unknown kernel {name!r}; the kernels are: {', '.join(_KERNELS)}")
    if mesh in _MESH_WORDS and mesh not in traits.meshes:
        takers = " or the ".join(other for other, each in _KERNELS.items() if mesh in each.meshes)
        raise InputError(
            f"the {base} kernel does not take {_MESH_WORDS[mesh]}; use the {takers} kernel"
        )
    if unsteady and not traits.takes_two_levels:
        raise InputError(
            f"the {base} kernel takes one time level only; "
            "for pathlines, or FTLE over time, use the cpu or the cuda kernel"
        )
    curved = coordinates not in (None, "cartesian") and f"{coordinates} coordinates"
    if need := "courant" if courant else "a stop condition or a section" if stop else curved:
        if base != "cpu":
            raise InputError(f"the {base} kernel does not take {need}; use the cpu kernel")
        return SplitStepKernel, device
    return getattr(import_module(f"{__name__}.{base}.kernel"), traits.class_name), device


def traits_of(kernel: type[Kernel]) -> KernelTraits:
    """Return the traits of a class that `find_kernel` gave."""
    by_class = {traits.class_name: traits for traits in _KERNELS.values()}
    return next(by_class[base.__name__] for base in kernel.__mro__ if base.__name__ in by_class)


def needs_whole_blocks(name: str) -> bool:
    """Return that trait for a replay, whose costs may name any kernel."""
    return _KERNELS.get(name.partition(":")[0], _KERNELS["cpu"]).needs_whole_blocks
