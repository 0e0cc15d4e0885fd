"""Find or download DINOv2-small's weights, and convert them. Only training calls this."""

import logging
import math
import os
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.model import Model, ModelError
from vqseg.networks.transformer import PREFIX, Transformer, require_transformer

REPOSITORY, FILE = "facebook/dinov2-small", "model.safetensors"
VARIABLE = "VQSEG_WEIGHTS"
DOWNLOAD = "DINOv2-small (88 MB) from huggingface.co"
CREDIT = (
    "DINOv2 (Oquab et al. 2023), copyright Meta Platforms, Inc. and affiliates, under the Apache "
    "License 2.0 (https://www.apache.org/licenses/LICENSE-2.0). Changed: takes grey images, and "
    "is rounded to 7-bit integers."
)

# ImageNet's red, green and blue, by which DINOv2's inputs were standardised.
_MEANS, _DEVIATIONS = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_LARGEST_INTEGER = 63  # with 127, sums would overflow on processors that have AVX2 but no VNNI
_LAYER_NAMES = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "projection": "attention.output.dense",
    "expansion": "mlp.fc1",
    "contraction": "mlp.fc2",
}
_LAYER_SCALES = {"projection": "layer_scale1.lambda1", "contraction": "layer_scale2.lambda1"}


class WeightsUnavailableError(InputError):
    """The user has named no weights, and they cannot be downloaded."""


def load_pretrained(folder: PathLike | None = None) -> Transformer:
    """Load the weights in a folder, or else those in Hugging Face's cache, downloading them once.

    Without ``folder``, the environment variable ``VQSEG_WEIGHTS`` may name one.
    """
    path = _find_local_copy(folder) or _download()
    return _read_weights(path.resolve(), path.stat().st_mtime_ns)


def needs_download() -> bool:
    """Tell whether ``load_pretrained()`` would use the network."""
    try:
        return _find_local_copy(None) is None
    except InputError:
        return False


def _find_local_copy(folder: PathLike | None) -> Path | None:
    if not all(map(find_spec, ("huggingface_hub", "safetensors"))):
        raise WeightsUnavailableError(
            "Quick training needs vqseg's extra 'quick': pip install 'vqseg[quick]'."
        )
    if folder := folder or os.environ.get(VARIABLE):
        path = Path(folder) if Path(folder).suffix == ".safetensors" else Path(folder, FILE)
        if not path.is_file():
            raise InputError(f"{path} does not exist. Name a folder with {FILE} of {REPOSITORY}.")
        return path
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, FILE)
    return Path(cached) if isinstance(cached, str) else None


def _download() -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    logging.getLogger("vqseg").warning(f"vqseg downloads {DOWNLOAD}, once. It sends no scan.")
    progress.announce(f"Downloading {DOWNLOAD}")
    try:
        # With no connection this fails at once, where the download would retry for half a minute.
        get_hf_file_metadata(hf_hub_url(REPOSITORY, FILE), token=False)
        return Path(hf_hub_download(REPOSITORY, FILE, token=False))
    except Exception as error:  # its HTTP libraries' errors have no base in common
        raise WeightsUnavailableError(
            f"Quick training needs DINOv2-small, which could not be downloaded "
            f"({type(error).__name__}). Connect once; or fetch {FILE} from "
            f"https://huggingface.co/{REPOSITORY} elsewhere, and name its folder with --weights "
            f"or {VARIABLE}. Full training works without it."
        ) from error


@lru_cache(1)
def _read_weights(path: Path, _modified: int) -> Transformer:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        arrays = convert_weights(load_file(path))
        require_transformer(Model("", (), 1, arrays, kind="", features=()))
    except (SafetensorError, ModelError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or does not hold DINOv2-small ({error!r:.200}). Give {FILE} of "
            f"{REPOSITORY}."
        ) from error
    return Transformer(arrays)


def convert_weights(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Make a ``Transformer``'s arrays from those of Hugging Face's ``Dinov2Model``."""
    kernel = weights["embeddings.patch_embeddings.projection.weight"]
    kernel = kernel.reshape(len(kernel), 3, -1) / _DEVIATIONS[:, np.newaxis]
    bias = weights["embeddings.patch_embeddings.projection.bias"] - kernel.sum(axis=2) @ _MEANS
    positions = weights["embeddings.position_embeddings"][0]
    side, count = math.isqrt(len(positions)), sum(n.endswith("norm1.bias") for n in weights)
    blocks = [f"encoder.layer.{number}." for number in range(count)]
    norms = "norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias"
    arrays = {
        "patch_weights": kernel.sum(axis=1).T.astype(np.float32),  # the same grey in each colour
        "patch_bias": bias.astype(np.float32),
        "class_token": weights["embeddings.cls_token"].ravel() + positions[0],
        "positions": positions[1:].T.reshape(-1, side, side).astype(np.float16),
        "norms": np.array([[weights[block + name] for name in norms] for block in blocks]),
    }
    for name, source in _LAYER_NAMES.items():
        matrices, biases = (
            np.array([weights[f"{block}{source}.{part}"] for block in blocks], np.float32)
            for part in ("weight", "bias")
        )
        steps = np.abs(matrices).max(axis=2) / _LARGEST_INTEGER + np.float32(1e-20)
        integers = np.rint(matrices / steps[..., np.newaxis]).astype(np.int8)
        gains = np.ones_like(biases)
        if name in _LAYER_SCALES:
            gains[:] = [weights[block + _LAYER_SCALES[name]] for block in blocks]
        arrays[f"{name}_integers"] = integers.swapaxes(1, 2)
        arrays[f"{name}_scales"], arrays[f"{name}_biases"] = steps * gains, biases * gains
    return {PREFIX + name: np.ascontiguousarray(array) for name, array in arrays.items()}
