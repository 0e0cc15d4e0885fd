"""The stationary codebook, B and D, estimated from samples such as an image's own windows.

With y = x², eq. 10 is the cells' masses on the diagonal, less one term for each border:
∫ f(y)·v·vᵀ dS / ‖w_k − w_l‖, where v holds y − w_k in block k and w_l − y in block l. No sample
lies on a border, so the border is softened into a band, and its samples are projected onto it.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from vqseg.core.errors import InputError
from vqseg.core.image import Image, Labels
from vqseg.core.threads import parallel_map
from vqseg.prototypes import lloyd
from vqseg.prototypes.kernels.nearest import cell_sums, nearest_with_distances
from vqseg.prototypes.lvq import to_power
from vqseg.prototypes.theory.checks import check_cells, check_count
from vqseg.prototypes.theory.convergence import Convergence
from vqseg.prototypes.theory.scalar import best_partition
from vqseg.prototypes.windows import window_shape, windows_at

FOLDS = 8  # of the jackknife
_RUNS = 2 * FOLDS  # of neighbouring samples; shorter ones would understate the error
_RESTARTS = 5
_BINS = 400  # by rank, and as many by value
_WIDER = 1.5  # a second band, which shows the bias of softening
_WIDEST = 0.25  # a band's half-width, as a share of the distance between its prototypes
_FLATTEST = 0.05  # a Newton step treats no direction as flatter, for its cell's mass
_BLOCK = 1 << 15  # samples at a time


def analyse_samples(
    samples: np.ndarray, count: int, order: float, start: np.ndarray | None, seed: int
) -> Convergence:
    """``start`` holds weights raised to ``order``; without it, the best of a few starts is used."""
    powers = to_power(samples, order)
    if start is None:
        start = _best_start(powers, count, np.random.default_rng(seed))
    check_cells(cell_sums(powers, start)[1])
    # A sample's error is piecewise quadratic, so iterating eq. 6 is Newton's method.
    weights = lloyd.refine(powers, start, max_iterations=2000, tolerance=0)[0]
    winners, distances = nearest_with_distances(powers, weights)
    masses = np.bincount(winners, minlength=count) / len(powers)
    check_cells(masses)
    # The usual n^(−1/5), but of distinct samples: a band must span several grey levels.
    distinct = np.array([len(np.unique(distances[winners == k])) for k in range(count)])
    widths = np.minimum((distinct[:, None] + distinct) ** -0.2, _WIDEST)

    with threadpool_limits(1, "blas"):  # its threads would fight with ours
        scatters = parallel_map(lambda k: _scatter(powers, weights[k], winners == k), range(count))
        # Folds are dealt runs of neighbours, since an image's windows overlap.
        folds = np.arange(len(powers)) * _RUNS // len(powers) % FOLDS
        centre, powers = weights.mean(axis=0), powers[np.argsort(folds, kind="stable")]
        powers -= centre
        matrices = _estimates_of_B(powers, weights - centre, masses, widths)
        eigenvalues = np.array(parallel_map(np.linalg.eigvalsh, matrices))

    def draw(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return samples, rng.integers(len(samples), size=size)

    return Convergence(
        weights=weights,
        masses=masses,
        B=matrices[0].copy(),
        D=block_diag(*scatters) / len(samples),
        B_uncertainty=_uncertainty(matrices),
        eigenvalue_uncertainty=_uncertainty(eigenvalues),
        order=order,
        draw=draw,
    )


def _best_start(powers: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if powers.shape[1] == 1:  # whole grey levels have many stationary codebooks, side by side
        values, repeats = np.unique(powers, return_counts=True)
        edges = np.r_[
            values[:: len(values) // _BINS + 1], np.linspace(values[0], values[-1], _BINS)
        ]
        bins = np.searchsorted(np.sort(edges), values, "right")
        masses, sums = np.bincount(bins, repeats), np.bincount(bins, repeats * values)
        return best_partition(masses, sums, count)[:, None]
    some = lloyd.subsample(powers, None, max(2048 * count, 1 << 13), rng)[0]
    starts = [
        lloyd.refine(some, lloyd.seed_prototypes(some, count, None, rng))[0]
        for _ in range(_RESTARTS)
    ]
    best = min(starts, key=lambda start: cell_sums(powers, start)[2])
    best = lloyd.refine(powers, best, max_iterations=1)[0]  # revives cells that the subsample left
    return best[np.argsort(best.sum(axis=1))]


def _uncertainty(estimates: np.ndarray) -> np.ndarray:
    """From the estimate, the wider band's and the jackknife's: sampling error and bias together."""
    bias = (estimates[1] - estimates[0]) / (_WIDER**2 - 1)  # it grows as the width squared
    return np.sqrt((FOLDS - 1) * estimates[2:].var(axis=0) + bias**2)


def _scatter(powers: np.ndarray, weight: np.ndarray, inside: np.ndarray) -> np.ndarray:
    errors = (powers[rows] - weight for rows in _blocks(np.flatnonzero(inside)))
    return sum((error.T @ error for error in errors), np.zeros(2 * weight.shape))


def _estimates_of_B(
    powers: np.ndarray, weights: np.ndarray, masses: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """From all samples; with wider bands; and without each fold, at the rest's own codebook."""
    folds = np.array_split(powers, FOLDS)
    B, wide = parallel_map(lambda by: _estimate_B(folds, weights, by * widths), [1, _WIDER])

    roots = np.repeat(np.sqrt(masses), weights.shape[1])
    rates, axes = np.linalg.eigh(B / np.outer(roots, roots))
    inverse = axes / np.maximum(rates, _FLATTEST) @ axes.T / np.outer(roots, roots)

    def without(fold: int) -> np.ndarray:
        sums, sizes, _ = cell_sums(folds[fold], weights)
        # The rest pulls against this fold, and one Newton step follows it.
        pull = (sizes[:, None] * weights - sums).ravel() / (len(powers) - len(folds[fold]))
        moved = weights + (inverse @ pull).reshape(weights.shape)
        return _estimate_B(folds[:fold] + folds[fold + 1 :], moved, widths)

    return np.stack([B, wide, *parallel_map(without, range(FOLDS))])


def _estimate_B(folds: list[np.ndarray], weights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    B = np.zeros((weights.size, weights.size))
    for fold in folds:
        for block in _blocks(fold):
            _add_block(B, block, weights, widths)
    return B / sum(map(len, folds))


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _BLOCK + 1)


def _add_block(B: np.ndarray, powers: np.ndarray, weights: np.ndarray, widths: np.ndarray) -> None:
    count, features = weights.shape
    scores = weights @ powers.T - np.square(weights).sum(axis=1)[:, None] / 2  # highest is nearest
    sizes = np.bincount(scores.argmax(axis=0), minlength=count)
    B[np.diag_indices_from(B)] += np.repeat(sizes, features)
    for k, other in zip(*np.triu_indices(count, 1), strict=True):
        gap = weights[k] - weights[other]
        reach = widths[k, other] * (gap @ gap)
        lead = scores[k] - scores[other]
        band = np.flatnonzero(np.abs(lead) < reach)
        offsets = lead[band] / (gap @ gap)  # from the border, in gaps
        projected = scores[:, band] - np.outer(weights @ gap, offsets)
        rivals = np.delete(projected, [k, other], axis=0).max(axis=0, initial=-np.inf)
        on_border = rivals < projected[k]
        band, offsets = band[on_border], offsets[on_border]
        if len(band):
            points = powers[band] - np.outer(offsets, gap)
            kernel = 0.75 * (1 - (lead[band] / reach) ** 2) / reach  # Epanechnikov's
            v = np.hstack([points - weights[k], weights[other] - points]) * np.sqrt(kernel)[:, None]
            rows = np.add.outer([k * features, other * features], np.arange(features)).ravel()
            B[np.ix_(rows, rows)] -= v.T @ v


def windows(
    image: Image | ArrayLike, mask: Labels | ArrayLike | None = None, *, most: int = 65_536
) -> np.ndarray:
    """Take the 7×7 windows of an image's first frame, as the preset "l2lvq" does.

    Parameters
    ----------
    image
        An ``Image`` or an array.
    mask
        Only windows around its non-zero pixels are taken.
    most
        Of more pixels than this, so many are drawn.

    Returns
    -------
    numpy.ndarray
        A row for each window. Rows keep the image's order, which ``analyse`` needs to allow for
        their overlap.

    Examples
    --------
    >>> windows(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image, most=1000).shape
    (1000, 49)
    """
    check_count("most", most)
    image = image if isinstance(image, Image) else Image.from_array(image)
    grid = image.grid.squeezed()
    inside = np.ones(grid.shape, bool)
    if mask is not None:
        inside = np.squeeze(mask.stack[0] if isinstance(mask, Labels) else np.asarray(mask)) != 0
    if inside.shape != grid.shape or not inside.any():
        raise InputError(
            f"The mask is {inside.shape} with {inside.sum()} pixels marked; expected the image's"
            f" shape, {grid.shape}, and at least one."
        )
    pixels = np.flatnonzero(inside)
    if len(pixels) > most:
        pixels = np.sort(np.random.default_rng(0).choice(pixels, most, replace=False))
    channels = image.grey() if image.colour else image.stack[0]
    return windows_at(channels.reshape(-1, *grid.shape), pixels, window_shape(grid))
