"""Training of the learned features: the only package that imports PyTorch."""

from importlib.util import find_spec

from vqseg.core.errors import InputError


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError(
            "Full training needs PyTorch, which --quick does not. Install vqseg's extra "
            "'train': pip install 'vqseg[train]'. On Linux, first install PyTorch's CPU build "
            "(see pytorch.org), unless you want its several gigabytes of CUDA."
        )
