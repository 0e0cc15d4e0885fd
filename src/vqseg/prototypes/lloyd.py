"""Lloyd's algorithm (k-means): move each prototype to the mean of its samples until all rest."""

import numpy as np

from vqseg.prototypes.kernels.nearest import cell_tracker, nearest_with_distances

_COARSE_SAMPLES_PER_PROTOTYPE = 4096


def subsample(
    samples: np.ndarray, weights: np.ndarray | None, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Draw at most ``count`` samples by weight. Returns them, and the weights that they keep."""
    if len(samples) <= count:
        return samples, weights
    return samples.take(np.sort(draw(len(samples), weights, count, rng)), axis=0), None


def draw(
    length: int, weights: np.ndarray | None, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw ``count`` indices below ``length``, with replacement and by weight."""
    if weights is None:
        return rng.integers(length, size=count)
    cumulative = np.cumsum(weights, dtype=float)
    if count == 1:
        return cumulative.searchsorted(rng.random(1) * cumulative[-1], side="right")
    # Sorted keys search several times faster.
    keys = np.sort(rng.random(count)) * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, keys, side="right"))


def seed_prototypes(
    samples: np.ndarray, count: int, weights: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Pick ``count`` samples by k-means++: a sample far from those chosen is more likely."""
    samples, weights = subsample(samples, weights, max(64 * count, 1024), rng)
    weights = np.ones(len(samples)) if weights is None else weights
    chosen = [draw(len(samples), weights, 1, rng)[0]]
    least = np.full(len(samples), np.inf)
    while len(chosen) < count:
        np.minimum(least, nearest_with_distances(samples, samples[chosen[-1:]])[1], out=least)
        chances = weights * least
        chosen.append(draw(len(samples), chances if chances.any() else weights, 1, rng)[0])
    return samples[chosen]


def refine(
    samples: np.ndarray,
    prototypes: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    max_iterations: int = 300,
    tolerance: float = 1e-5,
) -> tuple[np.ndarray, int]:
    """Iterate w = mean of w's cell (eq. 6), until the error falls by less than ``tolerance``.

    A prototype with an empty cell moves to the sample that is served worst, so none stays dead
    while there are enough distinct samples. Returns the prototypes and the number of iterations.
    """
    prototypes = np.array(prototypes, np.float64)
    cell_sums = cell_tracker(samples, prototypes, weights)
    previous, iteration = np.inf, 0
    while iteration < max_iterations:
        iteration += 1
        sums, masses, error = cell_sums(prototypes)
        alive = masses > 0
        if alive.all():
            prototypes, revived = sums / masses[:, None], False
        else:
            prototypes[alive] = sums[alive] / masses[alive, None]
            revived = revive(samples, prototypes, alive, weights)
        if not revived and previous - error <= tolerance * error:
            break
        previous = error
    return prototypes, iteration


def polish(
    samples: np.ndarray,
    prototypes: np.ndarray,
    weights: np.ndarray | None,
    rng: np.random.Generator,
    *,
    max_iterations: int = 300,
    tolerance: float = 1e-5,
) -> tuple[np.ndarray, int]:
    """Run ``refine``, first on a subsample if there are many samples, and then on all."""
    enough = max(_COARSE_SAMPLES_PER_PROTOTYPE * len(prototypes), 1 << 16)
    if len(samples) > 2 * enough:
        some, their_weights = subsample(samples, weights, enough, rng)
        prototypes, _ = refine(
            some, prototypes, their_weights, max_iterations=max_iterations, tolerance=tolerance
        )
        tolerance *= len(samples) / enough  # each pass costs that much more
    return refine(samples, prototypes, weights, max_iterations=max_iterations, tolerance=tolerance)


def quantise(
    samples: np.ndarray, count: int, weights: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Fit a rough codebook of at most ``count`` distinct prototypes, to start tuning from."""
    samples, weights = subsample(samples, weights, 128 * count, rng)
    seeds = np.unique(seed_prototypes(samples, count, weights, rng), axis=0)
    return refine(samples, seeds, weights, max_iterations=20, tolerance=1e-3)[0]


def revive(
    samples: np.ndarray, prototypes: np.ndarray, alive: np.ndarray, weights: np.ndarray | None
) -> bool:
    """Move dead prototypes, in place, to the worst-served samples. Returns whether any moved."""
    alive, moved = alive.copy(), False
    for dead in np.flatnonzero(~alive):
        distances = nearest_with_distances(samples, prototypes[alive])[1]
        worst = np.argmax(distances if weights is None else distances * (weights > 0))
        if distances[worst] <= 1e-20 * np.square(samples[worst], dtype=float).sum():
            break  # every sample has a prototype of its own
        prototypes[dead], alive[dead], moved = samples[worst], True, True
    return moved
