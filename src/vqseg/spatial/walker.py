"""The random walker (Grady, IEEE TPAMI 28:1768, 2006), on 2-D and 3-D lattices of cubic cells."""

from math import prod

import numpy as np

from vqseg.kernels.laplace import relax

# The weakest link. It bounds the condition number, and with it the solver's iterations.
FLOOR = 2e-3


def edge_contrasts(image: np.ndarray) -> np.ndarray:
    """(axes, *shape): the squared step to the next cell, over its mean; infinite at the far edge.

    Dividing by the mean frees the walker's stiffness from the image's gain and contrast.
    """
    contrasts = np.full((image.ndim, *image.shape), np.inf, np.float32)
    total = 0.0
    for axis in range(image.ndim):
        lower = (slice(None),) * axis + (slice(-1),)
        upper = (slice(None),) * axis + (slice(1, None),)
        total += float(np.square(image[upper] - image[lower], out=contrasts[axis][lower]).sum())
    contrasts *= contrasts.size / total if total > 1e-12 else 1
    return contrasts


def random_walk(
    contrasts: np.ndarray,
    inside: np.ndarray,
    outside: np.ndarray,
    stiffness: float,
    tolerance: float = 2e-3,
) -> np.ndarray:
    """The chance that a walker from each cell reaches ``inside`` before ``outside``.

    It crosses an edge with the weight exp(−stiffness × contrast). ``inside`` wins a cell in both.
    """
    shape = inside.shape
    flat = contrasts.reshape(len(shape), -1)
    weights = np.exp(np.float32(-stiffness) * np.minimum(flat, 20 / stiffness)) + np.float32(FLOOR)
    weights *= np.isfinite(flat)
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))])
    potential = inside.astype(np.float32, order="C")
    relax(
        weights, strides, ~(inside | outside).ravel(), potential.ravel(), tolerance, 50 * max(shape)
    )
    return potential.clip(0, 1, out=potential)
