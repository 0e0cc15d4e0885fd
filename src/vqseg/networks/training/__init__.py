"""Training of the learned features: the only package that imports PyTorch."""

import os
from importlib.util import find_spec

from vqseg.core.errors import InputError

# PyTorch's threads would spin while they wait for each other. On a busy machine, that keeps the one
# which they wait for from running. The setting is read when PyTorch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError(
            "Full training needs PyTorch, which --quick does not. Install vqseg's extra "
            "'train': pip install 'vqseg[train]'. On Linux, first install PyTorch's CPU build "
            "(see pytorch.org), unless you want its several gigabytes of CUDA."
        )
