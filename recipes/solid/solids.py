"""A volume with one object, as the 3-D network is trained on."""

from typing import NamedTuple

import numpy as np

from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import bounding_box

SMALLEST = 50  # voxels of an object


class Solid(NamedTuple):
    """One or two channels in bytes, and each voxel's share of the object, from 0 to 255.

    It ``is_clickable`` unless a click would mean a plainer one, as in a tumour's core or a brain.
    """

    channels: np.ndarray
    shares: np.ndarray
    is_clickable: bool = True


def crop_solid(
    rng: np.random.Generator, images: np.ndarray, shares: np.ndarray, is_clickable: bool = True
) -> Solid:
    """Cut out an object with little, much or all of its surroundings. Now and then, add noise.

    Only with all of them can a click be taken for the whole head or body.
    """
    size = max(own.stop - own.start for own in bounding_box(shares > 0.5))
    margins = (rng.integers(3, 9, 3), 8 + size, max(shares.shape))[rng.choice(3, p=(0.2, 0.4, 0.4))]
    part, channels = bounding_box(shares > 0.5, margins), []
    for image in images[:, *part]:
        if rng.random() < 0.15:
            noise = rng.standard_normal(image.shape, np.float32) * image.std() * rng.uniform(0, 0.7)
            image = gaussian(image + noise, rng.uniform(0.4, 1))
        low, high = np.quantile(image[::2, ::2, ::2], [0, 0.999])
        channels.append(np.uint8((255 * (image - low) / (high - low + 1e-9)).clip(0, 255)))
    return Solid(np.array(channels), np.uint8(255 * shares[part].clip(0, 1)), is_clickable)
