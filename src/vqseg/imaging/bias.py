"""The slow multiplicative shading that a receiver coil lays over an MR image.

Its logarithm is a Gaussian process, written in a few separable functions and fitted on a coarse
lattice. Separability makes a fit cost little more than one pass over the lattice.
"""

from collections.abc import Sequence

import numpy as np

from vqseg.core.threads import parallel_map
from vqseg.imaging.masker import Masker
from vqseg.imaging.sample import VoxelSample, sample_voxels

_REACH = 55.0  # mm over which the field is correlated
_PER_AXIS = 6
_FUNCTIONS = 80
_PAIR_DISTANCE = 8.0  # mm
_PAIR_STIFFNESS = 1e-5
_PAIR_ROUNDS = 5
_THIN = 10.0  # mm
_ROUGH_SAMPLE = 6000  # voxels


class BiasField:
    """Log-fields on a volume of ``shape``, fitted at the voxels of a ``lattice`` through it.

    ``positions`` gives the lattice's planes as indices into the volume, for each axis.
    """

    def __init__(self, shape: Sequence[int], lattice: Masker, positions: Sequence[slice]) -> None:
        self._lattice = lattice
        spacing = [s / (at.step or 1) for s, at in zip(lattice.steps, positions, strict=True)]
        self._axes = [_functions(n, step) for n, step in zip(shape, spacing, strict=True)]
        self._coarse = [axis[at] for axis, at in zip(self._axes, positions, strict=True)]
        power = np.einsum("a,b,c", *((axis**2).sum(axis=0) for axis in self._axes)).ravel()
        self._kept = np.argsort(-power, kind="stable")[:_FUNCTIONS]
        # The less of a brain there is, the more easily its anatomy passes for shading.
        self._scarcity = (
            max(0.7 * lattice.extents.max() / max(lattice.extents.min(), _THIN), 1) ** 2
        )
        shares = lattice.mask / np.count_nonzero(lattice.mask)
        self._means = _contract(shares, self._coarse).flat[self._kept]

    def from_pairs(self, logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Coefficients that need no tissue classes, from the log-intensities at the lattice.

        Most pairs of nearby voxels in flat surroundings are of one tissue, and differ by the
        field and noise alone. The others are outliers. So a large area of one tissue, such as
        the cerebellar cortex, is not mistaken for shading.
        """
        volume, trust = self._lattice.to_box(logs), self._lattice.to_box(weights)
        terms = []
        for axis, step in enumerate(self._lattice.steps):
            gap = max(round(_PAIR_DISTANCE / step), 1)
            near, far = ((slice(None),) * axis + (s,) for s in (slice(-gap), slice(gap, None)))
            axes = list(self._coarse)
            axes[axis] = axes[axis][gap:] - axes[axis][:-gap]
            if (both := trust[near] * trust[far]).any():
                terms.append((axes, both, volume[far] - volume[near]))
        coefficients = np.zeros(len(self._kept))
        if not terms:
            return coefficients
        total = sum(both.sum() for _, both, _ in terms)
        scale = sum((both * np.abs(change)).sum() for _, both, change in terms) / total + 1e-6
        for _ in range(_PAIR_ROUNDS):
            system = np.zeros((len(self._kept) + 1, len(self._kept)))
            mass = spread = 0.0
            for axes, both, change in terms:
                misfit = (change - self._evaluate(axes, coefficients)) ** 2
                share = both / (1 + misfit * (0.5 / scale**2)) ** 2
                system += self._normal_equations(axes, share, change)
                mass, spread = mass + share.sum(), spread + (share * misfit).sum()
            coefficients = _solve(system / mass, _PAIR_STIFFNESS * self._scarcity)
            scale = np.sqrt(spread / mass) + 1e-6
        return coefficients

    def fit(self, logs: np.ndarray, weights: np.ndarray, stiffness: float) -> np.ndarray:
        """Coefficients of the field that is nearest to ``logs``, but for a constant."""
        shares = weights / weights.sum()
        volumes = (self._lattice.to_box(values) for values in (shares, logs - shares @ logs))
        return _solve(self._normal_equations(self._coarse, *volumes), stiffness * self._scarcity)

    def at_lattice(self, coefficients: np.ndarray) -> np.ndarray:
        """The log-field at the lattice's voxels, over which its mean is 0."""
        return (
            self._evaluate(self._coarse, coefficients)[self._lattice.mask]
            - self._means @ coefficients
        )

    def remove(self, volume: np.ndarray, coefficients: np.ndarray) -> None:
        """Divide ``volume`` in place by the field."""
        first, second, third = self._axes
        rows = (second @ np.tensordot(first, self._cube(-coefficients), 1)).astype(np.float32)
        columns, level = third.T.astype(np.float32), np.float32(self._means @ coefficients)
        for plane, factors in zip(volume, rows, strict=True):  # by planes, to stay in the cache
            plane *= np.exp(factors @ columns + level)

    def _cube(self, coefficients: np.ndarray) -> np.ndarray:
        cube = np.zeros((_PER_AXIS,) * 3)
        cube.flat[self._kept] = coefficients
        return cube

    def _evaluate(self, axes: Sequence[np.ndarray], coefficients: np.ndarray) -> np.ndarray:
        return _contract(self._cube(coefficients), [axis.T for axis in axes])

    def _normal_equations(
        self, axes: Sequence[np.ndarray], weights: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """The Gram matrix, with the right-hand side as a last row."""
        pairs = [(axis[:, :, None] * axis[:, None]).reshape(len(axis), -1) for axis in axes]
        places = np.unravel_index(self._kept, (_PER_AXIS,) * 3)
        gram = _contract(weights, pairs)[tuple(at[:, None] * _PER_AXIS + at for at in places)]
        return np.vstack([gram, _contract(weights * values, axes)[places]])


def initial_fields(sample: VoxelSample, bias: BiasField) -> np.ndarray:
    """Each channel's coefficients, with no tissue classes."""
    flatness = sample.interior / (1 + sample.relative_roughness()) ** 2
    pairs = zip(np.log(np.maximum(sample.means, sample.floors())), flatness, strict=True)
    return np.array(parallel_map(lambda pair: bias.from_pairs(*pair), pairs))


def bias_gains(
    volume: np.ndarray, mask: np.ndarray, steps: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Factors that remove the field which shows in ``mask`` before any tissue is known."""
    gains = np.ones(volume.shape, np.float32)
    box = Masker.of_volume(np.ascontiguousarray(mask & (volume > 0)), steps)
    if np.count_nonzero(box.mask) > _ROUGH_SAMPLE:
        sample = sample_voxels(box, [np.float32(1) * volume * box.mask], _ROUGH_SAMPLE)
        bias = BiasField(volume.shape, sample.lattice, sample.positions)
        bias.remove(gains, initial_fields(sample, bias)[0])
    return gains


def _functions(length: int, step: float) -> np.ndarray:
    """(length, functions): the leading eigenfunctions of the covariance along one axis."""
    knots = np.linspace(0, length * step, 16)

    def covariance(points: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (np.subtract.outer(points, knots) / _REACH) ** 2)

    values, vectors = np.linalg.eigh(covariance(knots))
    scaled = vectors[:, -_PER_AXIS:] / np.sqrt(np.maximum(values[-_PER_AXIS:], 1e-9))
    return covariance((np.arange(length) + 0.5) * step) @ scaled


def _contract(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Σ volume[i, j, k]·A[i, a]·B[j, b]·C[k, c]"""
    first, second, third = matrices
    return np.tensordot(first.T, second.T @ (volume @ third), 1)


def _solve(system: np.ndarray, stiffness: float) -> np.ndarray:
    return np.linalg.solve(system[:-1] + stiffness * np.eye(len(system) - 1), system[-1])
