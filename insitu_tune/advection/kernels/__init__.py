"""Kernels: many particles on one device. `interface.py` says what a kernel does."""

from importlib import import_module

from insitu_tune.advection.kernels.cpu.split_steps import SplitStepKernel
from insitu_tune.advection.kernels.interface import Kernel
from insitu_tune.core.errors import InputError

# Each lies in the `kernel.py` of the folder of its name.
_CLASSES = {"cpu": "CpuKernel", "cuda": "CudaKernel", "viskores": "ViskoresKernel"}
# The kinds of mesh that not all of them take, in words, and the kernels that do.
_MESHES = {
    "refined": ("a refined mesh (AMR)", ["cpu", "cuda"]),
    "cells": ("a curvilinear or unstructured mesh", ["cpu"]),
}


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
    if base not in _CLASSES or (colon and base != "viskores"):
        raise InputError(f"unknown kernel {name!r}; the kernels are: {', '.join(_CLASSES)}")
    if mesh in _MESHES and base not in (takers := _MESHES[mesh][1]):
        raise InputError(
            f"the {base} kernel does not take {_MESHES[mesh][0]}; "
            f"use the {' or the '.join(takers)} kernel"
        )
    if unsteady and base == "viskores":
        raise InputError(
            "the viskores kernel takes one time level only; "
            "for pathlines, or FTLE over time, use the cpu or the cuda kernel"
        )
    curved = coordinates not in (None, "cartesian") and f"{coordinates} coordinates"
    if need := "courant" if courant else "a stop condition or a section" if stop else curved:
        if base != "cpu":
            raise InputError(f"the {base} kernel does not take {need}; use the cpu kernel")
        return SplitStepKernel, device
    return getattr(import_module(f"{__name__}.{base}.kernel"), _CLASSES[base]), device


def needs_whole_blocks(name: str) -> bool:
    """Whether `balance` copies whole blocks for this kernel, whose library need not be here."""
    return name.partition(":")[0] == "viskores"
