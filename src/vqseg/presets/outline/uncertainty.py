"""Predict an outline's error, 1 − Dice against the object that the user meant.

The last pass is sure of its border even if it has the wrong object. But then the passes on the way
and their other readings tend to disagree with it. A small perceptron learned the error from such
signs, on images that the network was not trained on.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vqseg.core.model import Model
from vqseg.presets.outline.inputs import widest_gap
from vqseg.presets.outline.readings import Outline, Pass
from vqseg.presets.outline.window import LogitMap, Window

MOST_LOOKS = 2


class ErrorModel(NamedTuple):
    """A perceptron with one hidden layer. The last row of each layer holds its biases."""

    hidden: np.ndarray
    output: np.ndarray

    @classmethod
    def of(cls, model: Model) -> "ErrorModel | None":
        """Take it from a model of the 2-D or the 3-D network. One of 0.2.0 has none."""
        arrays = model.arrays
        return (
            cls(arrays["error_hidden"], arrays["error_output"])
            if "error_hidden" in arrays
            else None
        )

    def to_arrays(self) -> Mapping[str, np.ndarray]:
        return {"error_hidden": self.hidden, "error_output": self.output}

    def predict(self, signs: np.ndarray) -> np.ndarray:
        """Predict the errors from their signs, which are along the last axis."""
        hidden = np.tanh(signs @ self.hidden[:-1] + self.hidden[-1])
        return 0.5 + 0.5 * np.tanh((hidden @ self.output[:-1] + self.output[-1]) / 2)


def signs_of_error(
    outline: Outline, first: Pass, looks: Sequence[Pass], shape: tuple[int, ...]
) -> np.ndarray:
    """Describe an outline by its prompt, its size, and how far each pass agrees with it.

    ``first`` is the prompt's first pass, and ``looks`` are the closer ones around its clicks.
    """
    found, prompt, passes = outline
    looks = [look for look in looks if found.at(look.prompt.inside).max() > 0][:MOST_LOOKS]
    places = found.sample_pixels(shape) / shape
    is_at_edge = (abs(places - 0.5) > 0.48).any(axis=1)
    outside = prompt.outside[:: 1 + len(prompt.outside) // 200]
    offsets = (outside - (found.extent.low + found.extent.high) / 2) @ [1, 1j]
    stroke = Window.around(prompt.inside).size - 1 if len(prompt.inside) else np.zeros(2)
    signs = [
        prompt.box is not None,
        prompt.ring is not None,
        first.prompt.mask is not None,
        prompt.mask is not first.prompt.mask,  # it began as another reading
        passes[0] in looks,
        len(passes),
        widest_gap(offsets) if len(offsets) else 1.5,
        min(np.hypot(*stroke) / np.hypot(*found.extent.size), 1),
        len(prompt.inside) < len(first.prompt.inside),
        np.log(found.area / math.prod(shape) + 1e-4),
        np.sqrt(is_at_edge.sum() / (len(places) + 1)),
        np.log(found.expected_error + 0.005),
    ]
    agreements = [_compare(found, own) for own in (first, *passes[-2:], *looks)]
    absent = np.zeros((MOST_LOOKS - len(looks), len(agreements[0])))
    return np.concatenate([np.array(signs), *agreements, *absent], dtype=np.float32)


def _compare(found: LogitMap, other: Pass) -> np.ndarray:
    """Measure, within a pass's window, how far each of its readings is from an object.

    Also give the share of the object that the window shows, and the pass's own expected error.
    """
    region = found.on(other.window, other.logits.shape[1:]) > 0
    posteriors = other.posteriors.reshape(len(other.logits), -1)
    size, sizes = np.count_nonzero(region) + 1, posteriors.sum(axis=1) + 1
    shown = (size - 1) / region.size * other.window.size.prod() / max(found.area, 1)
    errors = 1 - 2 * (posteriors @ region.ravel() + 1) / (size + sizes)
    own = np.log(np.append(errors, other.found.expected_error).clip(0) + 0.005)
    return np.concatenate([own, np.tanh(np.log(sizes / size)), [min(shown, 1)]])
