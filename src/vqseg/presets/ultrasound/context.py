"""What the network knows about each cell of a window.

No feature depends on the image's gain, offset, scale or orientation. Lengths are in cells.
"""

import math

import numpy as np

from vqseg.kernels.contours import across_contours, along_contours, distance_to
from vqseg.kernels.smoothing import gaussian
from vqseg.spatial.walker import edge_contrasts, random_walk

Features = dict[str, np.ndarray]

_REACH = 16  # of distances to the outline
_NEAR = np.array([-6, -4, -2.5, -1.3, 1.3, 2.5, 4, 6], np.float32)
_FAR = np.array([-14, -11, -8, -5.5, -3, 3, 5.5, 8, 11, 14], np.float32)
_GREY_BINS = 24


def standardised(cells: np.ndarray) -> np.ndarray:
    centred = cells - _mean(cells)
    return centred / max(
        math.sqrt(_mean(centred * centred)), 1e-6 * abs(float(cells.flat[0])), 1e-18
    )


def log_odds(chance: np.ndarray, floor: float = 2e-3) -> np.ndarray:
    return np.log((chance + floor) / (1 + floor - chance))


def stroke_features(
    grey: np.ndarray,
    inside: np.ndarray,
    outside: np.ndarray,
    border: np.ndarray,
    open_border: np.ndarray,
) -> Features:
    """Two walkers and the distances from the strokes. One walker may leave by the image's edge."""
    contrasts = edge_contrasts(gaussian(grey, 0.7))
    stiff = random_walk(contrasts, inside, outside | border, 3.0)
    exits = outside | open_border
    soft = random_walk(contrasts, inside, exits if exits.any() else border, 0.8)
    to_inside, to_outside = distance_to(inside, 32), distance_to(outside, 32)
    return {
        "stiff walker": log_odds(stiff, 0.01),
        "soft walker": log_odds(soft, 0.01),
        "distance to object strokes": np.log(to_inside + 1),
        "distance to other strokes": np.log(to_outside + 1),
        "share of the way between strokes": to_inside / (to_inside + to_outside + 1e-3),
        "grey against the strokes'": np.abs(gaussian(grey, 1.2) - _mean(grey, inside)),
    }


def outline_features(grey: np.ndarray, prior: np.ndarray) -> Features:
    """The image as seen from an earlier outline, whose log-odds are ``prior``."""
    region = prior > 0
    chance = 1 / (1 + np.exp(-prior))
    distance = distance_to(region, _REACH) - distance_to(~region, _REACH)
    distance = gaussian(distance - 0.5 * np.sign(distance), 1.0)
    normals = _gradient(gaussian(distance, 1.5))
    normals /= np.sqrt((normals * normals).sum(axis=0)) + 1e-3
    return {
        "earlier log-odds": prior,
        "distance to outline": distance,
        "nearness to outline": np.tanh(distance / 2),
        **_shape_features(chance, distance),
        **_grey_features(grey, chance),
        **_profile_features(grey, distance, normals),
    }


def _shape_features(chance: np.ndarray, distance: np.ndarray) -> Features:
    places = np.indices(chance.shape, np.float32).reshape(chance.ndim, -1)
    weights = (distance < 0).ravel() + np.float32(1e-6)
    size = float(weights.sum())
    places -= (places @ weights / size)[:, np.newaxis]
    moments = (places * weights) @ places.T / size + np.eye(chance.ndim, dtype=np.float32) / 4
    # The ellipse with the outline's second moments.
    squares = ((np.linalg.inv(moments) @ places) * places).sum(axis=0) / (chance.ndim + 2)
    radius = radius_of(size, chance.ndim)
    to_ellipse = ((np.sqrt(squares) - 1) * radius).clip(-_REACH, _REACH).reshape(chance.shape)
    misfit = _mean(np.abs(to_ellipse - distance), np.abs(distance) < 1.5)
    return {
        "earlier chance nearby": gaussian(chance, 2.5),
        "earlier chance around": gaussian(chance, 6),
        "distance to ellipse": np.tanh(to_ellipse / 4),
        "misfit of ellipse": np.float32(math.log(misfit + 0.2)),
        "radius": np.float32(math.log(radius + 1)),
        "doubt": np.float32(math.log(float((chance * (1 - chance)).sum()) / (size + 1) + 0.01)),
    }


def _grey_features(grey: np.ndarray, chance: np.ndarray) -> Features:
    fine, coarse = gaussian(grey, 0.7), gaussian(grey, 2)
    within, without = _mean(fine, chance), _mean(fine, 1 - chance)
    contrast = within - without
    # Positive where the grey level is on the object's side, whether that is dark or bright.
    polarity = contrast / (contrast**2 + 0.2)
    bins = ((fine + 3) * (_GREY_BINS / 6)).clip(0, _GREY_BINS - 1).astype(np.intp)
    counts = np.bincount(bins.ravel(), minlength=_GREY_BINS)
    own = np.bincount(bins.ravel(), chance.ravel(), _GREY_BINS)
    likeness = log_odds((own + 1) / (counts + 1 / max(_mean(chance), 1e-3)), 0.02)
    likeness = likeness.astype(np.float32)[bins]

    mass, near = gaussian(chance, 4), gaussian(chance * fine, 4)
    near_within = (near + 0.02 * within) / (mass + 0.02)
    near_without = (gaussian(fine, 4) - near + 0.02 * without) / (1.02 - mass)
    step = near_within - near_without
    texture = np.log(gaussian(np.abs(grey - fine), 1.5) + 0.01)
    texture_within, texture_without = _mean(texture, chance), _mean(texture, 1 - chance)
    return {
        "grey": grey - within,
        "grey around": coarse - within,
        "side of grey": (fine - (within + without) / 2) * polarity,
        "side of grey around": (coarse - (within + without) / 2) * polarity,
        "likeness": likeness,
        "likeness around": gaussian(likeness, 2),
        "side of local grey": np.tanh(
            (fine - (near_within + near_without) / 2) * step / (step * step + 0.1)
        ),
        "local contrast": step,
        "texture": texture - texture_within,
        "side of texture": (texture - (texture_within + texture_without) / 2)
        * (texture_within - texture_without),
        "contrast": np.float32(contrast),
        "spread within": np.float32(math.log(_mean(np.abs(fine - within), chance) + 0.05)),
    }


def _profile_features(grey: np.ndarray, distance: np.ndarray, normals: np.ndarray) -> Features:
    """Grey levels along the outline's normal: as they are, and pooled along the outline."""
    fine = gaussian(grey, 0.7)
    pooled = along_contours(fine, distance, 8, 2)
    features = {"pooled grey": pooled - fine}
    for name, image in (("grey", fine), ("pooled grey", pooled)):
        profile = across_contours(image, normals, _NEAR) - image
        features |= {f"{name} at {at:+.1f}": row for at, row in zip(_NEAR, profile, strict=True)}
    far = across_contours(gaussian(pooled, 1), normals, _FAR) - pooled
    for side, rows in zip(("inward", "outward"), np.split(far, 2), strict=True):
        features[f"brightest {side}"], features[f"darkest {side}"] = (
            rows.max(axis=0),
            rows.min(axis=0),
        )

    levels = np.rint(distance + _REACH).astype(np.intp)
    counts = np.bincount(levels.ravel(), minlength=2 * _REACH + 1)
    filled = np.flatnonzero(counts)
    means = np.bincount(levels.ravel(), fine.ravel())[filled] / counts[filled]
    shifts = np.array([0, -3, -1, 1, 3])
    table = np.interp(np.arange(len(counts)) + shifts[:, np.newaxis], filled, means)
    rings = (table[1:] - table[0]).astype(np.float32).take(levels, axis=1)
    return features | {f"ring at {at:+d}": ring for at, ring in zip(shifts[1:], rings, strict=True)}


def radius_of(cells: float, ndim: int) -> float:
    """Of a disc or a ball of so many cells."""
    return math.sqrt(cells / math.pi) if ndim == 2 else math.cbrt(0.75 * cells / math.pi)


def _gradient(array: np.ndarray) -> np.ndarray:
    gradient = np.zeros((array.ndim, *array.shape), np.float32)
    for axis in range(array.ndim):
        lanes, out = array.swapaxes(0, axis), gradient[axis].swapaxes(0, axis)
        np.subtract(lanes[2:], lanes[:-2], out=out[1:-1])
        out[0], out[-1] = out[1], out[-2]
    return gradient


def _mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    if weights is None:
        return float(values.sum()) / values.size
    return float((values * weights).sum()) / (float(weights.sum()) + 1e-6)
