"""Run a frozen vision transformer, in DINOv2's layout, to describe each patch of an image.

Its large matrices are stored and multiplied as 8-bit integers, which takes a quarter of the space
and half of the time. As with the U-Net, a model holds arrays alone, and the graph is built here.

References
----------
Oquab et al., "DINOv2: learning robust visual features without supervision", arXiv:2304.07193.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import cv2
import numpy as np

from vqseg.core.model import Model, require, require_array
from vqseg.core.threads import thread_count

if TYPE_CHECKING:
    from vqseg.networks.graphs import Graph, Session

PATCH = 14  # pixels along a patch's side
PREFIX = "transformer_"  # of its arrays' names in a model
HEAD_WIDTH = 64
MOST_WIDTH, MOST_BLOCKS = 768, 12
# A block's linear layers, with their inputs and outputs as multiples of the width.
LINEAR_LAYERS = {
    "query": (1, 1),
    "key": (1, 1),
    "value": (1, 1),
    "projection": (1, 1),
    "expansion": (1, 4),
    "contraction": (4, 1),
}

_EPSILON = 1e-6  # of layer normalisation
_LARGEST_WEIGHT = 1e4


class Transformer:
    """A pretrained encoder. It may be shared by threads, and used on both sides of a fork.

    Attributes
    ----------
    arrays
        Those of ``array_shapes``, with ``PREFIX`` before each name.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = {name: array for name, array in arrays.items() if name.startswith(PREFIX)}
        self._own = {name.removeprefix(PREFIX): array for name, array in self.arrays.items()}
        self._sessions: dict[tuple[int, int], Session] = {}
        self._positions: dict[int, np.ndarray] = {}

    def encode(self, image: np.ndarray) -> np.ndarray:
        """Compute (rows, columns, features) for a square of whole patches, with grey from 0 to 1.

        The features are the standardised outputs of two blocks: the last, and that at two thirds
        of the depth, which knows more of a patch's look and less of its meaning.
        """
        side, own = len(image) // PATCH, self._own
        patches = image.reshape(side, PATCH, side, PATCH).swapaxes(1, 2).reshape(side * side, -1)
        tokens = patches @ own["patch_weights"] + own["patch_bias"] + self._resize_positions(side)
        tokens = np.vstack([own["class_token"], tokens], dtype=np.float32)
        key = os.getpid(), thread_count()  # a session's threads do not survive a fork
        if key not in self._sessions:
            shape = 1, "tokens", tokens.shape[1]
            self._sessions[key] = _build_graph(own).open("features", shape, key[1])
        features = self._sessions[key].run(["features"], {"inputs": tokens[np.newaxis]})[0]
        return np.nan_to_num(features[0, 1:], copy=False).reshape(side, side, -1)

    def _resize_positions(self, side: int) -> np.ndarray:
        if side not in self._positions:
            planes = self._own["positions"].astype(np.float32)
            resized = [cv2.resize(p, (side, side), interpolation=cv2.INTER_CUBIC) for p in planes]
            self._positions[side] = np.stack(resized, axis=-1).reshape(side * side, -1)
        return self._positions[side]


def array_shapes(width: int, blocks: int, side: int) -> dict[str, tuple[int, ...]]:
    """List the arrays that hold a transformer whose positions were learned on ``side``² patches.

    ``norms`` has the scale and shift before a block's attention, and those before its perceptron.
    A linear layer multiplies by its ``integers`` and its ``scales``, and adds its ``biases``.
    """
    shapes: dict[str, tuple[int, ...]] = {
        "patch_weights": (PATCH * PATCH, width),
        "patch_bias": (width,),
        "class_token": (width,),
        "positions": (width, side, side),
        "norms": (blocks, 4, width),
    }
    for name, (inputs, outputs) in LINEAR_LAYERS.items():
        shapes[f"{name}_integers"] = (blocks, inputs * width, outputs * width)
        shapes[f"{name}_scales"] = shapes[f"{name}_biases"] = (blocks, outputs * width)
    return shapes


def require_transformer(model: Model) -> int:
    """Check that a model holds a whole transformer of bounded size. Count its features."""
    depths, widths = range(1, MOST_BLOCKS + 1), range(HEAD_WIDTH, MOST_WIDTH + 1, HEAD_WIDTH)
    blocks, _, width = require_array(model, f"{PREFIX}norms", [depths, 4, widths]).shape
    positions = require_array(model, f"{PREFIX}positions", [width, range(1, 65), range(1, 65)])
    for name, shape in array_shapes(width, blocks, positions.shape[1]).items():
        is_whole, limit = name.endswith("_integers"), _LARGEST_WEIGHT
        array = require_array(model, PREFIX + name, shape, -limit, limit, whole=is_whole)
        require(not is_whole or array.dtype == np.int8, f"its array {name!r} is not in bytes")
    return 2 * width


def _build_graph(arrays: Mapping[str, np.ndarray]) -> "Graph":
    from vqseg.networks.graphs import Graph  # which loads ONNX Runtime

    graph = Graph()
    node, constant = graph.add_node, graph.add_constant
    blocks, _, width = arrays["norms"].shape

    def normalise(source: str, scale: np.ndarray, shift: np.ndarray) -> str:
        weights = constant(scale), constant(shift)
        return node("LayerNormalization", source, *weights, epsilon=_EPSILON)

    def linear(source: str, name: str, block: int) -> str:
        integers, scales, biases = (
            constant(arrays[f"{name}_{part}"][block]) for part in ("integers", "scales", "biases")
        )
        return node("com.microsoft.DynamicQuantizeMatMul", source, integers, scales, "", biases)

    tokens, outputs = "inputs", []
    for block, norms in enumerate(arrays["norms"]):
        normalised = normalise(tokens, *norms[:2])
        parts = [linear(normalised, name, block) for name in ("query", "key", "value")]
        heads = width // HEAD_WIDTH
        attended = node("com.microsoft.MultiHeadAttention", *parts, num_heads=heads)
        tokens = node("Add", tokens, linear(attended, "projection", block))
        expanded = linear(normalise(tokens, *norms[2:]), "expansion", block)
        hidden = node("com.microsoft.Gelu", expanded)
        tokens = node("Add", tokens, linear(hidden, "contraction", block))
        outputs.append(tokens)
    chosen = outputs[max(2 * blocks // 3, 1) - 1], outputs[-1]
    standardised = [normalise(output, np.ones(width), np.zeros(width)) for output in chosen]
    node("Concat", *standardised, name="features", axis=2)
    return graph
