"""The bias field of an MR image: the smooth multiplicative shading from the receiver coil.

Its logarithm is a Gaussian process, expanded in a few separable eigenfunctions and fitted by
weighted least squares [1]_ to a regular sample of voxels. Separability makes a fit cost little more
than one pass over that sample.

References
----------
.. [1] K. Van Leemput, F. Maes, D. Vandermeulen and P. Suetens, "Automated model-based bias field
   correction of MR images of the brain", IEEE Transactions on Medical Imaging 18(10), 885-896,
   1999.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.core.threads import parallel_map
from vqseg.imaging.masker import Masker

_REACH = 55.0  # mm over which the field is correlated
_PER_AXIS = 6  # eigenfunctions along each axis
_FUNCTIONS = 80  # of their products are kept, the strongest
_PAIR_DISTANCE = 8.0  # mm
_PAIR_STIFFNESS = 1e-5
_PAIR_ROUNDS = 5
_THIN = 10.0  # mm
_SAMPLE, _ROUGH_SAMPLE = 25_000, 6000  # voxels
_SMOOTHING = 0.9  # mm
_PROBE = 2.8  # mm to the neighbours that tell flat from rough
_DEPTH = 8.0  # mm


@dataclass(frozen=True, eq=False)
class VoxelSample:
    """Measures at the voxels of a coarse lattice. Those of intensity have a row for each channel.

    Attributes
    ----------
    positions
        The lattice's planes, as indices into the volume along each axis.
    voxels
        Where they are in the masker's flat list.
    values, means, wide_means
        The voxel itself, and its mean over about 2 and 6 mm.
    roughness
        The mean squared difference between ``means`` here and nearby.
    residuals
        The difference from the adjacent voxels' mean, scaled to the σ of white noise.
    interior
        Whether the voxel is clear of the mask's edge.
    inner, outer
        Whether it is too deep to be bone or air, however loose the mask; and whether it is among
        the 30 % nearest to the surface.
    """

    lattice: Masker
    positions: tuple[slice, ...]
    voxels: np.ndarray
    values: np.ndarray
    means: np.ndarray
    wide_means: np.ndarray
    roughness: np.ndarray
    residuals: np.ndarray
    interior: np.ndarray
    inner: np.ndarray
    outer: np.ndarray

    def floors(self) -> np.ndarray:
        """Give, as (channels, 1), the signal below which a logarithm is only noise."""
        return 0.02 * np.abs(self.means).mean(axis=1, keepdims=True)

    def relative_roughness(self, gains: np.ndarray | float = 1.0) -> np.ndarray:
        """Divide each channel's roughness, after ``gains``, by that of a typical voxel."""
        roughness = self.roughness * gains**2
        typical = np.median(roughness[:, ::5], axis=1) + 1e-3 * roughness.mean(axis=1) + 1e-30
        return roughness / typical[:, None]


def sample_voxels(masker: Masker, volumes: list[np.ndarray], least: int = _SAMPLE) -> VoxelSample:
    """Sample channels that are 0 outside the mask, at ``least`` voxels or more."""
    positions = _choose_planes(masker, least)
    lattice = Masker.of_volume(
        masker.mask[positions].copy(), masker.steps * [at.step for at in positions]
    )
    where = np.nonzero(lattice.mask)
    points = np.array([at.start + at.step * i for at, i in zip(positions, where, strict=True)])
    centres = np.ravel_multi_index(tuple(points), masker.mask.shape)

    def around(reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List six neighbours, and which are in the mask. The centre replaces the rest."""
        moves = np.concatenate([np.diag(reach), -np.diag(reach)])[:, :, None]
        neighbours = tuple((points + moves).swapaxes(0, 1))
        flat = np.ravel_multi_index(neighbours, masker.mask.shape, "clip")
        inside = masker.mask.ravel()[flat]
        return np.where(inside, flat, centres), inside

    probes, inside = around(np.maximum(np.rint(_PROBE / masker.steps), 1).astype(int))
    adjacent, touching = around(np.ones(3, int))
    counts, contacts = inside.sum(axis=0), np.maximum(touching.sum(axis=0), 1)
    at_centres, at_probes = map(masker.blur(masker.mask, _SMOOTHING).take, (centres, probes))

    def measure(volume: np.ndarray) -> list[np.ndarray]:
        smooth, flat = masker.blur(volume, _SMOOTHING).ravel(), volume.ravel()
        value, mean, near = flat[centres], smooth[centres] / at_centres, smooth[probes] / at_probes
        roughness = ((near - mean) ** 2).sum(axis=0) / np.maximum(counts, 1)
        residuals = (value - flat[adjacent]).sum(axis=0) / np.sqrt(contacts * (contacts + 1))
        return [value, mean, near.mean(axis=0), roughness, residuals]

    measures = np.array(parallel_map(measure, volumes), float).swapaxes(0, 1)
    values, means, wide_means, roughness, residuals = measures
    interior, depth = counts >= np.median(counts), lattice.depth(_DEPTH)
    inner = interior & (depth >= np.quantile(depth[interior], 0.1))
    outer = depth <= np.quantile(depth, 0.3)
    voxels = np.searchsorted(np.flatnonzero(masker.mask), centres)  # too large to keep
    return VoxelSample(
        lattice, positions, voxels, values, means, wide_means, roughness, residuals, interior,
        inner, outer,
    )  # fmt: skip


def _choose_planes(masker: Masker, least: int) -> tuple[slice, ...]:
    """Choose planes about equally far apart along each axis, through ``least`` voxels or more."""
    strides, count = np.ones(3, int), np.count_nonzero(masker.mask)
    while True:
        wider = strides.copy()
        is_thin = 8 * strides > masker.mask.shape
        wider[np.argmin(np.where(is_thin, np.inf, (strides + 1) * masker.steps))] += 1
        if count < least * wider.prod():
            break
        strides = wider
    # Through the fullest planes, so that a mask of a few separate slices is not missed.
    pairs = zip(masker.areas, strides.tolist(), strict=True)
    return tuple(slice(int(areas.argmax()) % stride, None, stride) for areas, stride in pairs)


class BiasField:
    """Log-fields on a volume of ``shape``, fitted at the voxels of a ``lattice`` through it.

    ``positions`` gives the lattice's planes as indices into the volume, for each axis.
    """

    def __init__(self, shape: Sequence[int], lattice: Masker, positions: Sequence[slice]) -> None:
        self._lattice = lattice
        spacing = [s / (at.step or 1) for s, at in zip(lattice.steps, positions, strict=True)]
        self._axes = [_eigenfunctions(n, step) for n, step in zip(shape, spacing, strict=True)]
        self._coarse = [axis[at] for axis, at in zip(self._axes, positions, strict=True)]
        power = np.einsum("a,b,c", *((axis**2).sum(axis=0) for axis in self._axes)).ravel()
        self._kept = np.argsort(-power, kind="stable")[:_FUNCTIONS]
        # The less of a brain there is, the more easily its anatomy passes for shading.
        longest, thinnest = lattice.extents.max(), max(lattice.extents.min(), _THIN)
        self._stiffening = max(0.7 * longest / thinnest, 1) ** 2
        shares = lattice.mask / np.count_nonzero(lattice.mask)
        self._means = _contract(shares, self._coarse).flat[self._kept]

    def from_pairs(self, logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Fit coefficients without tissue classes, from the log-intensities at the lattice.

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
            coefficients = _solve(system / mass, _PAIR_STIFFNESS * self._stiffening)
            scale = np.sqrt(spread / mass) + 1e-6
        return coefficients

    def fit(self, logs: np.ndarray, weights: np.ndarray, stiffness: float) -> np.ndarray:
        """Fit the field's coefficients to ``logs``, up to a constant."""
        shares = weights / weights.sum()
        volumes = (self._lattice.to_box(values) for values in (shares, logs - shares @ logs))
        return _solve(self._normal_equations(self._coarse, *volumes), stiffness * self._stiffening)

    def at_lattice(self, coefficients: np.ndarray) -> np.ndarray:
        """Evaluate the log-field at the lattice's voxels, over which its mean is 0."""
        logs = self._evaluate(self._coarse, coefficients)[self._lattice.mask]
        return logs - self._means @ coefficients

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
        """Build the Gram matrix, with the right-hand side as a last row."""
        pairs = [(axis[:, :, None] * axis[:, None]).reshape(len(axis), -1) for axis in axes]
        places = np.unravel_index(self._kept, (_PER_AXIS,) * 3)
        gram = _contract(weights, pairs)[tuple(at[:, None] * _PER_AXIS + at for at in places)]
        return np.vstack([gram, _contract(weights * values, axes)[places]])


def initial_fields(sample: VoxelSample, bias: BiasField) -> np.ndarray:
    """Fit each channel's coefficients without tissue classes."""
    flatness = sample.interior / (1 + sample.relative_roughness()) ** 2
    pairs = zip(np.log(np.maximum(sample.means, sample.floors())), flatness, strict=True)
    return np.array(parallel_map(lambda pair: bias.from_pairs(*pair), pairs))


def bias_gains(
    volume: np.ndarray, mask: np.ndarray, steps: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Estimate the factors that remove the field within ``mask``, without tissue classes."""
    gains = np.ones(volume.shape, np.float32)
    masker = Masker.of_volume(np.ascontiguousarray(mask & (volume > 0)), steps)
    if np.count_nonzero(masker.mask) > _ROUGH_SAMPLE:
        sample = sample_voxels(masker, [np.float32(1) * volume * masker.mask], _ROUGH_SAMPLE)
        bias = BiasField(volume.shape, sample.lattice, sample.positions)
        bias.remove(gains, initial_fields(sample, bias)[0])
    return gains


def _eigenfunctions(length: int, step: float) -> np.ndarray:
    """Compute the covariance's leading eigenfunctions along one axis, as (length, functions)."""
    knots = np.linspace(0, length * step, 16)

    def covariance(points: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (np.subtract.outer(points, knots) / _REACH) ** 2)

    values, vectors = np.linalg.eigh(covariance(knots))
    scaled = vectors[:, -_PER_AXIS:] / np.sqrt(np.maximum(values[-_PER_AXIS:], 1e-9))
    return covariance((np.arange(length) + 0.5) * step) @ scaled


def _contract(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Compute Σ volume[i, j, k]·A[i, a]·B[j, b]·C[k, c]"""
    first, second, third = matrices
    return np.tensordot(first.T, second.T @ (volume @ third), 1)


def _solve(system: np.ndarray, stiffness: float) -> np.ndarray:
    """Solve ``_normal_equations`` with a ridge penalty."""
    return np.linalg.solve(system[:-1] + stiffness * np.eye(len(system) - 1), system[-1])
