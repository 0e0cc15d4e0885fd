"""A procedural brain: folded cortex, ventricles and deep nuclei, in four MR contrasts."""

from collections.abc import Sequence

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.phantoms.phantom import Phantom

# The signal of CSF, grey matter, white matter, lesion and scalp.
CONTRASTS = {
    "t1": (250, 650, 900, 600, 1000),
    "t2": (1000, 480, 330, 800, 450),
    "pd": (1000, 870, 720, 950, 850),
    "ir": (80, 720, 540, 1100, 700),  # inversion recovery that nulls fluid
}
CLASS_NAMES = {1: "CSF", 2: "grey matter", 3: "white matter", 4: "lesion"}

_PROPORTIONS = np.array([0.40, 0.50, 0.36])  # half-axes over the brain's length
_CORTEX = 3.2  # mm thick
_GYRUS = 15.0  # mm from sulcus to sulcus
_SULCUS = 0.8  # mm, half the width
_FINEST = 2.5  # mm: larger voxels are averaged from several points


def brain_phantom(
    seed: int = 0,
    *,
    size: float = 130.0,
    spacing: float | Sequence[float] = 2.0,
    noise: float = 0.03,
    bias: float = 0.2,
    lesions: int = 0,
    scalp: bool = False,
) -> Phantom:
    """Simulate a scan with the channels t1, t2, pd and ir.

    The truth is each voxel's largest tissue: 1 CSF, 2 grey matter, 3 white matter, 4 lesion.

    Parameters
    ----------
    seed
        Of the anatomy, the bias and the noise.
    size
        The brain's length in millimetres. An adult's is about 175.
    spacing
        Millimetres between voxels: one value, or one for each axis.
    noise
        The Rician noise's σ, as a fraction of the brightest tissue's signal.
    bias
        The range of each channel's multiplicative field: 0.2 runs from about 0.9 to 1.1.
    lesions
        How many lesions to put in the white matter.
    scalp
        Whether to keep the whole head. Otherwise voxels outside the mask are 0.

    Returns
    -------
    Phantom
        With the brain's mask.

    Examples
    --------
    >>> brain_phantom(spacing=4).image.channel_names
    ('t1', 't2', 'pd', 'ir')
    """
    if size < 60:
        raise InputError(f"Found the size {size}; expected at least 60 mm.")
    rng, radii = np.random.default_rng(seed), size * _PROPORTIONS
    grid = make_centred_grid(2 * (radii + (16 if scalp else 6)), spacing)
    points, voxel = supersample_grid(grid)
    fine = _draw_tissues(points, radii, voxel, lesions, rng)
    return simulate_scan(fine, grid, size, noise, bias, scalp, rng)


def make_centred_grid(lengths: np.ndarray, spacing: float | Sequence[float]) -> Grid:
    steps = np.array(Grid((1, 1, 1)).with_spacing(spacing).steps)
    shape = tuple(np.ceil(lengths / steps).astype(int).tolist())
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = -steps * (np.array(shape) - 1) / 2
    return Grid(shape, affine)


def supersample_grid(grid: Grid) -> tuple[list[np.ndarray], float]:
    """Choose the points at which to draw the anatomy. Returns them, and their mean spacing."""
    steps = np.array(grid.steps)
    splits = np.ceil(steps / _FINEST).astype(int)
    return _list_points(grid.shape * splits, steps / splits), float(np.mean(steps / splits))


def simulate_scan(
    fine: np.ndarray,
    grid: Grid,
    size: float,
    noise: float,
    bias: float,
    scalp: bool,
    rng: np.random.Generator,
) -> Phantom:
    """Simulate MRI, with partial volume, a bias field and Rician noise.

    ``fine`` holds the fractions of CSF, grey matter, white matter, lesion and scalp at the points
    of ``supersample_grid``.
    """
    if noise < 0 or bias < 0:
        raise InputError(f"Found the noise {noise} and bias {bias}; expected no negative value.")
    shape, steps = grid.shape, np.array(grid.steps)
    blocks = np.column_stack([shape, np.floor_divide(fine.shape[1:], shape)]).ravel()
    fractions = fine.reshape(len(fine), *blocks).mean(axis=(2, 4, 6))
    brain = fractions[:4].sum(axis=0)
    mask = brain > 0.5
    truth = (mask * (1 + fractions[:4].argmax(axis=0))).astype(np.uint8)
    if not scalp:
        fractions[4] = 0
    fractions[0] += mask * (1 - brain)  # the mask's rim holds fluid, not bone

    channels = np.empty((len(CONTRASTS), *shape), np.float32)
    for channel, signals in zip(channels, CONTRASTS.values(), strict=True):
        field = sum_random_waves(_list_points(shape, steps), 3 * size, 6, rng)
        field = (field - field[mask].min()) / np.ptp(field[mask]) - 0.5
        clean = np.tensordot(np.array(signals, np.float32), fractions, 1) * np.exp(bias * field)
        real, imaginary = noise * max(signals[:3]) * rng.standard_normal((2, *shape), np.float32)
        channel[:] = np.hypot(clean + real, imaginary) * (mask | scalp)
    names = {value: name for value, name in CLASS_NAMES.items() if value < 4 or fine[3].any()}
    return Phantom(
        Image(channels[np.newaxis], grid, tuple(CONTRASTS), "MR"),
        Labels(truth[np.newaxis], grid, names),
        Labels(mask.astype(np.uint8)[np.newaxis], grid),
    )


def _list_points(shape: Sequence[int] | np.ndarray, steps: np.ndarray) -> list[np.ndarray]:
    """Make an open grid of millimetres from the centre."""
    axes = [(np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, steps, strict=True)]
    return [axis.astype(np.float32) for axis in np.ix_(*axes)]


def _draw_tissues(
    points: list[np.ndarray],
    radii: np.ndarray,
    voxel: float,
    lesions: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the fractions of CSF, grey matter, white matter, lesion and scalp at each point."""
    x, y, z = points
    bumps = sum_random_waves(points, radii[1], 6, rng)
    depth = _depth_in_ellipsoid(points, np.zeros(3), radii) + bumps
    # The folds change slowly with depth, so that sulci run inwards.
    outwards = (1 - np.clip(depth / radii.min(), 0, 0.8)) ** -0.3
    folds = draw_folds([axis * outwards for axis in points], _GYRUS, voxel, rng)
    reach = 0.45 * float(radii.min())
    sulci = np.hypot(folds, np.maximum(depth - reach * 0.8, 0))
    fissure = np.hypot(x, np.maximum(0.35 * float(radii[2]) - z, 0) * (depth > reach))
    pial = np.minimum(depth - 1.5, np.minimum(sulci, fissure) - _SULCUS)

    scale = radii * rng.uniform(0.9, 1.1, 3)
    arched = [np.abs(x) - 0.5 * y**2 / float(radii[1]), y, z + 0.6 * y**2 / float(radii[1])]
    ventricles = _depth_in_ellipsoid(arched, scale * (0.16, 0, 0.12), scale * (0.12, 0.45, 0.16))
    nuclei = _depth_in_ellipsoid(arched, scale * (0.33, 0.05, -0.2), scale * (0.15, 0.25, 0.17))
    tissue = to_fraction(np.minimum(pial, -ventricles), voxel)
    deep = np.minimum(pial - _CORTEX, -np.maximum(ventricles, nuclei))
    white = to_fraction(deep, voxel)

    lesion = white * to_fraction(place_lesions(points, deep > 3, lesions, rng), voxel)
    scalp = to_fraction(2.5 - np.abs(depth + 9), voxel)
    return np.stack(
        [to_fraction(depth, voxel) - tissue, tissue - white, white - lesion, lesion, scalp]
    )


def to_fraction(depth: np.ndarray, voxel: float) -> np.ndarray:
    """Convert millimetres inside a surface to the fraction of each voxel that lies inside."""
    return np.clip(0.5 + depth / voxel, 0, 1)


def draw_folds(
    points: list[np.ndarray], gyrus: float, voxel: float, rng: np.random.Generator
) -> np.ndarray:
    """Estimate the signed distance to random sulci: the zero surfaces of a sum of waves."""
    waves = sum_random_waves(points, 2 * gyrus, 16, rng)
    slope = np.sqrt(sum(part**2 for part in np.gradient(waves, voxel)))
    return waves / (slope + 0.03)


def place_lesions(
    points: list[np.ndarray], allowed: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Centre ``count`` ellipsoids on ``allowed`` points. Return the millimetres inside them."""
    depth = np.full(allowed.shape, -np.inf, np.float32)
    for place in rng.permutation(np.argwhere(allowed))[:count]:
        centre = np.array([axis.flat[index] for axis, index in zip(points, place, strict=True)])
        depth = np.maximum(depth, _depth_in_ellipsoid(points, centre, rng.uniform(3, 7, 3)))
    return depth


def _depth_in_ellipsoid(
    points: list[np.ndarray], centre: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Estimate the millimetres inside an ellipsoid's surface."""
    triples = zip(points, centre.tolist(), radii.tolist(), strict=True)
    squares = [(((axis - middle) / radius) ** 2, radius) for axis, middle, radius in triples]
    level = np.sqrt(sum(square for square, _ in squares)) + 1e-6
    slope = np.sqrt(sum(square / radius**2 for square, radius in squares)) / level
    return (1 - level) / np.maximum(slope, 1 / float(radii.max()))


def sum_random_waves(
    points: list[np.ndarray], wavelength: float, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sum plane waves in random directions, to about unit variance."""
    total = np.zeros(np.broadcast_shapes(*(axis.shape for axis in points)), np.float32)
    for direction in rng.standard_normal((count, 3)):
        a, b, c = (2 * np.pi / wavelength * direction / np.linalg.norm(direction)).tolist()
        total += np.cos(a * points[0] + b * points[1] + (c * points[2] + rng.uniform(0, 2 * np.pi)))
    return total * (2 / count) ** 0.5
