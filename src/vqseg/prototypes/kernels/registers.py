"""The processor's vector registers, which set the size of the kernels' inner loops."""

import os
import platform
from typing import NamedTuple

from llvmlite import binding
from numba import config


class Registers(NamedTuple):
    """How many vector registers there are, and how wide each is."""

    number: int
    bits: int


LAYOUTS = {
    "avx2": Registers(16, 256),
    "avx512": Registers(32, 512),
    "neon": Registers(32, 128),
}


def layout_of(machine: str, features: str) -> str:
    """The name in ``LAYOUTS`` for an architecture and its LLVM features, such as "+avx,-avx2"."""
    if machine.lower() in ("arm64", "aarch64"):
        return "neon"
    return "avx512" if "+avx512f" in features.split(",") else "avx2"


def _layout() -> str:
    """Any layout gives right results on any processor, so ``VQSEG_REGISTERS`` can test them all."""
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return os.environ.get("VQSEG_REGISTERS") or layout_of(platform.machine(), features)


LAYOUT = _layout()
REGISTERS = LAYOUTS[LAYOUT]
