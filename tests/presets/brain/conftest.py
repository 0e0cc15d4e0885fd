import numpy as np
import pytest

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.head import head_phantom


class Brain:
    """A phantom as plain arrays."""

    def __init__(self, seed=0, head=False, **options):
        phantom = (head_phantom if head else brain_phantom)(seed, **options)
        self.structures = phantom.structures and phantom.structures.array
        self.channels = dict(zip(phantom.image.channel_names, phantom.image.array, strict=True))
        self.truth, self.mask = phantom.truth.array, phantom.mask.array > 0
        self.affine = phantom.image.affine

    def image(self, *channels):
        arrays = [self.channels[each] if isinstance(each, str) else each for each in channels]
        return vqseg.Image.from_array(arrays, affine=self.affine, channel_axis=0)

    def segment(self, *channels, **options):
        return vqseg.segment(self.image(*channels), "brain", **{"mask": self.mask, **options})

    def dice(self, result, classes=(1, 2, 3), truth=None):
        truth = self.truth if truth is None else truth
        return np.mean([dice(result.labels.array == value, truth == value) for value in classes])

    def dabs(self, truth=None, count=4):
        """Small squares in the slices, wholly inside each class."""
        truth = self.truth if truth is None else truth
        rng, strokes = np.random.default_rng(0), np.zeros_like(truth)
        windows = np.lib.stride_tricks.sliding_window_view(truth, (3, 3), axis=(0, 1))
        for value in np.unique(truth[truth > 0]):
            for x, y, z in rng.choice(np.argwhere((windows == value).all(axis=(3, 4))), count):
                strokes[x : x + 3, y : y + 3, z] = value
        return strokes


@pytest.fixture(scope="session")
def make_brain():
    return Brain


@pytest.fixture(scope="session")
def brain():
    return Brain()
