"""The inner loop of annealed vector quantization. Buffers are as in ``products``."""

import numpy as np

from vqseg.prototypes.kernels.compiler import buffer, kernel
from vqseg.prototypes.kernels.products import combine, correlate, squared_distances
from vqseg.prototypes.kernels.softmax import softmax


@kernel
def relax(
    columns: np.ndarray,
    weights: np.ndarray,
    prototypes: np.ndarray,
    masses: np.ndarray,
    width: float,
    use_masses: bool,
    tolerance: float,
    weighted: np.ndarray,
    energies: np.ndarray,
) -> int:
    """Iterate w_j = Σ a_j·x / Σ a_j in place, until no coordinate moves by ``tolerance``.

    ``weights`` sum to 1. Leaves activation × weight in ``weighted``, and the free energy before
    each iteration in ``energies``, whose length is the limit. Returns the iterations done.
    """
    count, features = prototypes.shape
    distances = buffer(count, columns.shape[1])
    sums = np.zeros((count, features), np.float32)
    peaks = buffer(2, len(weights))
    gains, biases = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for iteration in range(len(energies)):
        for j in range(count):
            gains[j] = -0.5 / width**2
            biases[j] = np.log(masses[j] + 1e-30) if use_masses else 0.0
        squared_distances(columns, prototypes, distances)
        softmax(distances, gains, biases, weighted, peaks)
        energy = 0.0
        for i in range(len(weights)):
            energy += weights[i] * (peaks[0, i] + np.log(peaks[1, i]))
        energies[iteration] = -2 * width**2 * energy
        for j in range(count):
            mass = np.float32(0)
            for i in range(len(weights)):
                weighted[j, i] *= weights[i]
                mass += weighted[j, i]
            masses[j] = mass
        correlate(weighted, columns, sums)
        moved = 0.0
        for j in range(count):
            for f in range(features if masses[j] > 1e-20 else 0):
                moved = max(moved, abs(sums[j, f] / masses[j] - prototypes[j, f]))
                prototypes[j, f] = sums[j, f] / masses[j]
        if moved < tolerance:
            return iteration + 1
    return len(energies)


@kernel
def principal_axes(
    columns: np.ndarray,
    weighted: np.ndarray,
    prototypes: np.ndarray,
    iterations: int,
    axes: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Each soft cluster's largest covariance eigenvalue and its axis, by power iteration."""
    count, features = prototypes.shape
    along = buffer(count, columns.shape[1])
    pulled = np.zeros((count, features), np.float32)
    masses, drifts = np.zeros(count, np.float32), np.zeros(count, np.float32)
    squared_distances(columns, prototypes, along)
    for j in range(count):  # start towards the sample that adds most to the cluster's error
        worst, error = 0, np.float32(-1)
        for i in range(weighted.shape[1]):
            masses[j] += weighted[j, i]
            if weighted[j, i] * along[j, i] > error:
                worst, error = i, weighted[j, i] * along[j, i]
        for f in range(features):
            pulled[j, f] = columns[f, worst] - prototypes[j, f]
    for _ in range(iterations):
        for j in range(count):
            length = 1e-60
            for f in range(features):
                length += np.float64(pulled[j, f]) ** 2
            for f in range(features):
                axes[j, f] = pulled[j, f] / np.sqrt(length)
        combine(axes, columns, along)
        for j in range(count):
            middle, variance, drift = np.float32(0), np.float32(0), np.float32(0)
            for f in range(features):
                middle += axes[j, f] * prototypes[j, f]
            for i in range(weighted.shape[1]):
                offset = along[j, i] - middle
                along[j, i] = weighted[j, i] * offset
                variance += along[j, i] * offset
                drift += along[j, i]
            variances[j], drifts[j] = variance / (masses[j] + 1e-20), drift
        correlate(along, columns, pulled)
        for j in range(count):
            for f in range(features):
                pulled[j, f] -= drifts[j] * prototypes[j, f]
