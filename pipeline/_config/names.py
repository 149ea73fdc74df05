"""Telling kernels apart by more than their names."""

from dataclasses import replace

from marginbench.tasks._kernels.spec import KernelSet, KernelSpec


def kernel_meaning(kernels: KernelSet) -> list[KernelSpec]:
    """Equal for sets that differ only in names."""
    return [replace(member, name="") for member in kernels.members]
