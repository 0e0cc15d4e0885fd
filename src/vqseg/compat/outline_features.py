"""The features of an "outline-v1" model. Lengths are in cells, and grey in standard deviations."""

import itertools
import math

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

Features = dict[str, np.ndarray | float]

_REACH = 16  # of distances to the outline
_NEAR = np.array([-6, -4, -2.5, -1.3, 1.3, 2.5, 4, 6], np.float32)
_FAR = np.array([-14, -11, -8, -5.5, -3, 3, 5.5, 8, 11, 14], np.float32)
_GREY_BINS = 24


def describe(
    cells: np.ndarray,
    inside: np.ndarray,
    outside: np.ndarray,
    exits: np.ndarray,
    prior: np.ndarray | None,
) -> Features:
    """From the cells with strokes, those beyond which the image goes on, and earlier log-odds."""
    cells = ((cells - cells.mean()) / max(cells.std(), 1e-18)).astype(np.float32)
    fine, coarse = gaussian(cells, 0.7), gaussian(cells, 2)
    border = ~np.pad(np.ones(np.subtract(cells.shape, 2), bool), 1)
    stiff = _walker(fine, inside, outside | border, 3.0)
    soft = _walker(fine, inside, outside | exits if (outside | exits).any() else border, 0.8)
    if prior is None:
        prior = 2 * gaussian(stiff, 1.0) + 1
    distance = distance_to(prior > 0, _REACH) - distance_to(prior <= 0, _REACH)
    distance = gaussian(distance - 0.5 * np.sign(distance), 1.2)
    normals = _gradient(distance)
    normals /= np.sqrt((normals * normals).sum(axis=0)) + 1e-3
    chance = 1 / (1 + np.exp(-prior))
    mass = gaussian(chance, 4)
    return {
        "stiff walker": stiff,
        "soft walker": soft,
        "earlier log-odds": prior,
        "earlier chance nearby": gaussian(chance, 2),
        "earlier chance around": mass,
        "distance to outline": distance,
        "nearness to outline": np.tanh(distance / 2),
        **_shape(chance, distance),
        **_strokes(fine, distance, normals, inside, outside),
        **_grey(cells, fine, coarse, chance, mass),
        **_flood(coarse, distance, inside),
        **_profiles(fine, distance, normals),
    }


def gaussian(array: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(array.astype(np.float32), sigma, truncate=3)


def log_odds(chance: np.ndarray, floor: float = 2e-3) -> np.ndarray:
    return np.log((chance + floor) / (1 + floor - chance))


def distance_to(region: np.ndarray, limit: int) -> np.ndarray:
    distance = (
        ndimage.distance_transform_edt(~region) if region.any() else np.full(region.shape, limit)
    )
    return np.minimum(distance, limit).astype(np.float32)


def _walker(
    fine: np.ndarray, inside: np.ndarray, outside: np.ndarray, stiffness: float
) -> np.ndarray:
    """The log-odds that a random walker reaches ``inside`` before ``outside``."""
    numbers = np.arange(fine.size).reshape(fine.shape)
    one, other = (np.append(numbers[part], numbers[:, part]) for part in (np.s_[:-1], np.s_[1:]))
    steps = np.square(fine.flat[one] - fine.flat[other], dtype=float)
    weights = np.exp(-stiffness * steps * 2 * fine.size / max(steps.sum(), 1e-12)) + 2e-3
    links = sparse.csr_array((weights, (one, other)), (fine.size, fine.size))
    laplacian = sparse.csgraph.laplacian(links + links.T).tocsr()
    chance, free = inside.ravel().astype(float), np.flatnonzero(~(inside | outside))
    if 0 < len(free) < fine.size:
        chance[free] = spsolve(laplacian[free][:, free], -laplacian[free] @ chance)
    return log_odds(chance.clip(0, 1).reshape(fine.shape).astype(np.float32), 0.01)


def _shape(chance: np.ndarray, distance: np.ndarray) -> Features:
    weights = (distance < 0).ravel() + np.float32(1e-6)
    size = float(weights.sum())
    places = _offsets(weights, chance.shape)
    moments = (places * weights) @ places.T / size + np.eye(chance.ndim, dtype=np.float32) / 4
    # The ellipse with the outline's second moments.
    squares = ((np.linalg.inv(moments) @ places) * places).sum(axis=0) / (chance.ndim + 2)
    radius = math.sqrt(size / math.pi)
    to_ellipse = ((np.sqrt(squares) - 1) * radius).clip(-_REACH, _REACH).reshape(chance.shape)
    misfit = _mean(np.abs(to_ellipse - distance), np.abs(distance) < 1.5)
    return {
        "distance to ellipse": np.tanh(to_ellipse / 4),
        "misfit of ellipse": math.log(misfit + 0.2),
        "radius": math.log(radius + 1),
        "doubt": math.log(float((chance * (1 - chance)).sum()) / (size + 1) + 0.01),
    }


def _strokes(
    fine: np.ndarray,
    distance: np.ndarray,
    normals: np.ndarray,
    inside: np.ndarray,
    outside: np.ndarray,
) -> Features:
    to_inside, to_outside = distance_to(inside, 32) + 1, distance_to(outside, 32) + 1
    rim = np.abs(distance) < 1
    shift = (
        _offsets(rim.ravel() + np.float32(1e-6), rim.shape)
        @ inside.ravel()
        / max(np.count_nonzero(inside), 1)
    )
    return {
        "distance to object strokes": np.log(to_inside),
        "distance to other strokes": np.log(to_outside),
        "share of the way between strokes": to_inside / (to_inside + to_outside),
        "outline's distance to object strokes": math.log(_mean(to_inside, rim) + 1),
        "depth of object strokes": _mean(distance, inside),
        "clearance of other strokes": _mean(distance, outside) if outside.any() else _REACH,
        "amount of object strokes": math.log(np.count_nonzero(inside) + 1) / (inside.ndim - 1),
        "towards the strokes' centre": np.tanh(np.tensordot(shift, normals, 1) / 4),
        "grey against the strokes'": fine - _mean(fine, inside),
    }


def _flood(coarse: np.ndarray, distance: np.ndarray, inside: np.ndarray) -> Features:
    """All that is joined to the strokes by their own grey, however far it reaches."""
    own = _mean(coarse, (distance < -2) | inside)
    others = np.sort(coarse.ravel()[::5][distance.ravel()[::5] > 1])
    low, typical, high = (
        others[np.array([1, 2, 3]) * len(others) // 4].tolist() if len(others) else [own] * 3
    )
    side = (coarse - (own + typical) / 2) * ((own - typical) / ((own - typical) ** 2 + 0.05))
    regions, count = ndimage.label((side > 0) | inside, np.ones((3, 3)))
    is_reached = np.zeros(count + 1, np.float32)
    is_reached[regions[inside]] = 1
    flood = gaussian(is_reached[regions], 1.0)
    return {
        "flood": flood,
        "side of typical grey": np.tanh(2 * side),
        "flood's overflow": math.log(float(flood.sum() + 9) / (np.count_nonzero(distance < 0) + 9)),
        "distinctness": math.log(abs(own - typical) / (high - low + 0.05) + 0.3),
    }


def _grey(
    cells: np.ndarray, fine: np.ndarray, coarse: np.ndarray, chance: np.ndarray, mass: np.ndarray
) -> Features:
    within, without = _mean(fine, chance), _mean(fine, 1 - chance)
    contrast, middle = within - without, (within + without) / 2
    # Times this, grey is positive on the object's side, whether that is dark or bright.
    polarity = contrast / (contrast**2 + 0.2)

    bins = ((fine + 3) * (_GREY_BINS / 6)).clip(0, _GREY_BINS - 1).astype(np.intp)
    counts = np.bincount(bins.ravel(), minlength=_GREY_BINS)
    own = np.bincount(bins.ravel(), chance.ravel(), _GREY_BINS)
    shares = (own + 1) / (counts + 1 / max(_mean(chance), 1e-3))
    likeness = log_odds(shares, 0.02).astype(np.float32)[bins]

    near, broad = gaussian(chance * fine, 4), gaussian(coarse, 3.5)
    near_within = (near + 0.02 * within) / (mass + 0.02)
    near_without = (broad - near + 0.02 * without) / (1.02 - mass)
    step, near_middle = near_within - near_without, (near_within + near_without) / 2
    return {
        "grey": cells - within,
        "grey around": coarse - within,
        "grey above the darkest": np.log(fine - fine.min() + 0.1),
        "side of grey": (fine - middle) * polarity,
        "side of grey around": (coarse - middle) * polarity,
        "side of grey far around": (broad - middle) * polarity,
        "side of local grey": np.tanh((fine - near_middle) * step / (step * step + 0.1)),
        "likeness": likeness,
        "likeness around": gaussian(likeness, 2),
        "local contrast": step,
        "contrast": contrast,
        "spread within": math.log(_mean(np.abs(fine - within), chance) + 0.05),
        "noise": math.log(_mean(np.abs(cells - fine)) + 0.01),
        "darkest": float(fine.min()),
    }


def _profiles(fine: np.ndarray, distance: np.ndarray, normals: np.ndarray) -> Features:
    """Grey levels along the outline's normal: as they are, and pooled along the outline."""
    pooled = _along(fine, distance)
    slopes = _gradient(fine)
    features: Features = {
        "pooled grey": pooled - fine,
        "edge": np.log(gaussian(np.sqrt((slopes * slopes).sum(axis=0)), 1) + 0.05),
    }
    for name, image in (("grey", fine), ("pooled grey", pooled)):
        profile = _across(image, normals, _NEAR) - image
        features |= {
            f"{name} at {at:+.1f}": row for at, row in zip(_NEAR.tolist(), profile, strict=True)
        }
    far = _across(pooled, normals, _FAR) - pooled
    for side, rows in zip(("inward", "outward"), far.reshape(2, -1, *fine.shape), strict=True):
        features[f"brightest {side}"] = rows.max(axis=0)
        features[f"darkest {side}"] = rows.min(axis=0)
    return features


def _across(image: np.ndarray, normals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    places = (
        np.indices(image.shape)[:, np.newaxis] + normals[:, np.newaxis] * offsets[:, None, None]
    )
    return ndimage.map_coordinates(image, places, order=0, mode="nearest")


def _along(image: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The mean over nearby cells at much the same distance from the outline."""
    values, levels = np.pad(image, 8), np.pad(distance, 8, constant_values=1e6)
    total, mass = np.zeros((2, *image.shape), np.float32)
    for down, right in itertools.product(range(0, 17, 2), repeat=2):
        if (down - 8) ** 2 + (right - 8) ** 2 <= 72:
            at = np.s_[down : down + image.shape[0], right : right + image.shape[1]]
            weights = (1.25 - abs(levels[at] - distance)).clip(0)
            total, mass = total + weights * values[at], mass + weights
    return total / mass


def _offsets(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(axes, cells): each cell's place, from the centre of the flat ``weights``."""
    places = np.indices(shape, np.float32).reshape(2, -1)
    return places - (places @ weights / weights.sum())[:, np.newaxis]


def _gradient(array: np.ndarray) -> np.ndarray:
    gradient = np.empty((array.ndim, *array.shape), np.float32)
    for axis in range(array.ndim):
        lanes, out = array.swapaxes(0, axis), gradient[axis].swapaxes(0, axis)
        np.subtract(lanes[2:], lanes[:-2], out=out[1:-1])
        out[0], out[-1] = out[1], out[-2]
    return gradient


def _mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    if weights is None:
        return float(values.sum()) / values.size
    total = np.count_nonzero(weights) if weights.dtype == bool else float(weights.sum())
    return float(np.vdot(values, weights.astype(np.float32, copy=False))) / (total + 1e-6)
