"""Motion between two small images: a shift by correlation, and a smooth flow."""

import numpy as np
from scipy import ndimage

from vqseg.kernels.smoothing import gaussian


def best_shift(before: np.ndarray, after: np.ndarray, focus: np.ndarray) -> np.ndarray:
    """The whole cells by which the part of ``before`` that ``focus`` weights has moved."""
    axes = tuple(range(-before.ndim, 0))
    pattern = focus * (before - (focus * before).sum() / (focus.sum() + 1e-9))
    weights, matched, first, second = np.fft.rfftn(
        np.stack([focus, pattern, after, after**2]), axes=axes
    )
    products = np.stack([matched.conj() * first, weights.conj() * first, weights.conj() * second])
    covariance, total, squares = np.fft.irfftn(products, before.shape, axes)
    variance = np.maximum(squares - total**2 / (focus.sum() + 1e-9), 0) + 1e-3
    scale = np.sqrt(variance * (pattern * before).sum() + 1e-9)
    shifts = np.stack(np.meshgrid(*(np.fft.fftfreq(n) for n in before.shape), indexing="ij"))
    # Of matches that are equally good, the nearest is the likeliest.
    best = np.argmax(covariance / scale - 2 * (shifts**2).sum(axis=0))
    return np.rint(shifts.reshape(before.ndim, -1)[:, best] * before.shape)


def warp(images: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Each of ``images`` at x + flow(x), interpolated linearly."""
    places = np.indices(flow.shape[1:], np.float32) + flow
    return np.stack([ndimage.map_coordinates(i, places, order=1, mode="nearest") for i in images])


ITER, FLUID, ELASTIC, DAMP = 4, 4.0, 1.5, 0.003


def refine_flow(template: np.ndarray, image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Improve a ``flow`` (axes, *shape) under which the warped ``template`` matches ``image``."""
    slopes = np.stack(np.gradient(image))
    stiffness = gaussian((slopes**2).sum(axis=0), FLUID) + DAMP
    for _ in range(ITER):
        error = image - warp(template[np.newaxis], flow)[0]
        flow = np.stack(
            [
                gaussian(part + gaussian(error * slope, FLUID) / stiffness, ELASTIC)
                for part, slope in zip(flow, slopes, strict=True)
            ]
        )
    return flow
