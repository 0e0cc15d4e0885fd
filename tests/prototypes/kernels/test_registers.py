"""Every layout of registers gives right results here, and spills nothing on its own processor."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import binding

from vqseg.prototypes.kernels import nearest, products
from vqseg.prototypes.kernels.compiler import buffer
from vqseg.prototypes.kernels.registers import LAYOUT, LAYOUTS, layout_of

PROCESSORS = {
    "avx2": ("x86_64", "haswell"),
    "avx512": ("x86_64", "skylake-avx512"),
    "neon": ("aarch64", "apple-m1"),
}
MULTIPLY = re.compile(r"^\s(vfmadd\w+ps|fmla)\b", re.MULTILINE)
VECTOR_ON_STACK = re.compile(r"\(%rsp\).*%[xyz]mm|%[xyz]mm.*\(%rsp\)|\sq\d+, \[(sp|x29)")


@pytest.mark.parametrize(
    ("machine", "features", "layout"),
    [
        ("x86_64", "+avx,+avx2,-avx512f", "avx2"),
        ("AMD64", "+avx,+avx512f", "avx512"),
        ("x86_64", "+sse4.2,-avx,-avx512f", "avx2"),
        ("arm64", "", "neon"),
        ("aarch64", "+neon", "neon"),
    ],
)
def test_the_layout_follows_the_processor(machine, features, layout):
    assert layout_of(machine, features) == layout


def inner_loops(kernel, *arguments):
    """The assembly of a kernel's loops with several multiplications, for the layout's processor."""
    fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)  # cached code cannot be inspected
    fresh(*arguments)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    architecture, processor = PROCESSORS[LAYOUT]
    # The host's own intrinsics, which count references, become plain calls.
    code = re.sub(
        r"(?<=@)llvm\.(?=x86|aarch64)| immarg", "", fresh.inspect_llvm(fresh.signatures[0])
    )
    module = binding.parse_assembly(code)
    module.triple = f"{architecture}-linux-gnu"
    machine = binding.Target.from_triple(module.triple).create_target_machine(processor, opt=3)
    module.data_layout = str(machine.target_data)
    loop = r"^(\.LBB\w+):\n((?:\t.*\n)*?)\t(?:j\w+|b\.\w+|cbnz)\t.*\1$"
    bodies = [body for _, body in re.findall(loop, machine.emit_assembly(module), re.MULTILINE)]
    return [body for body in bodies if len(MULTIPLY.findall(body)) >= 4]


def test_accumulators_stay_in_registers():
    small, wide, offsets = np.ones((4, 4), np.float32), buffer(4, 64), np.zeros(4, np.int64)
    nothing = np.empty(0), np.empty(0, np.int32), np.empty(0, np.float32)
    for kernel, *arguments in [
        (products.weighted_sums, small, wide, offsets, 0, 64, wide),
        (products.squared_distances, wide, small, wide),
        (products.correlate, wide, wide, small),
        (nearest._search_block, 0, 4, small, small, *nothing, 0),
    ]:
        loops = inner_loops(kernel, *arguments)
        assert loops, kernel
        assert not [loop for loop in loops if VECTOR_ON_STACK.search(loop)], kernel


@pytest.mark.parametrize("layout", sorted({*LAYOUTS} - {LAYOUT}))
def test_another_layout(layout):
    here = Path(__file__).parent
    tests = [here / f"test_{name}.py" for name in ("products", "nearest", "stencils", "windows")]
    tests += [f"{__file__}::test_accumulators_stay_in_registers", here / "../test_lvq.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *tests],
        env=os.environ | {"VQSEG_REGISTERS": layout}, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout
