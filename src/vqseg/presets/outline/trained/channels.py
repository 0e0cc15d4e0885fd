"""Blend a scan's channels into the one image that the networks see.

The blend is learned from the labels: it is the one that sets their objects apart best.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.image import Image
from vqseg.core.model import Model
from vqseg.presets.outline.appearance import blend_channels, fit_discriminant
from vqseg.presets.outline.inputs import logits_from_mask


def standardise_channels(channels: np.ndarray) -> np.ndarray:
    """Give each channel unit variance outside its blank background, as scanners' gains differ."""
    scaled = np.array(channels, np.float32)
    for channel in scaled:
        channel -= channel.min()
        channel /= (channel[channel > 0].std() or 1) if channel.any() else 1
    return scaled


def fit_blend(images: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[float]:
    """Find the main direction of Fisher's discriminants of each object against its surroundings.

    Each image comes as its channels, with square pixels, and its classes, from 2 for objects. The
    objects are mostly bright in the blend.
    """
    directions, square = [], np.ones(2)
    for channels, labels in images:
        for number in np.unique(labels[labels > 1]):
            region = labels == number
            weights, contrast = fit_discriminant(channels, square, logits_from_mask(region, square))
            directions.append(weights / np.linalg.norm(weights) * np.sqrt(contrast * region.sum()))
    main = np.linalg.svd(directions, full_matrices=False)[2][0]
    return (main if np.sum(directions @ main) >= 0 else -main).tolist()


def blend_for(model: Model, image: Image) -> Image:
    """Reduce a scan to one channel, as the model's training scans were."""
    count = 1 if image.colour else image.channels
    if count != model.channels:
        raise InputError(
            f"{image.name} has {count} channel(s), but the model learned from {model.channels}. "
            "Give the same channels as in training, in the same order."
        )
    if count == 1:
        return image
    weights = np.array(model.settings["channel_weights"])

    def blend(channels: np.ndarray) -> np.ndarray:
        return blend_channels(standardise_channels(channels), weights)[np.newaxis]

    return replace(image, stack=map_frames(blend, image.stack))
