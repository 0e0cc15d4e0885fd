"""Motion between two small images: a shift by correlation, then an affine and a smooth flow."""

from dataclasses import dataclass

import numpy as np

from vqseg.kernels.resample import sample_at
from vqseg.kernels.smoothing import gaussian

_ITERATIONS = 4
_FLUID, _ELASTIC = 4.0, 1.0  # cells over which each update, and the whole flow, is smoothed
_DAMPING = 5e-3  # a squared slope, for images of unit variance; flatter parts hardly move


def best_shift(before: np.ndarray, after: np.ndarray, focus: np.ndarray) -> np.ndarray:
    """The whole cells by which the part of ``before`` that ``focus`` weights has moved."""
    axes, mass = tuple(range(-before.ndim, 0)), focus.sum() + 1e-9
    pattern = focus * (before - (focus * before).sum() / mass)
    spectra = np.fft.rfftn(np.stack([pattern, focus, after, after**2]), axes=axes)
    covariance, total, squares = np.fft.irfftn(
        spectra[[0, 1, 1]].conj() * spectra[[2, 2, 3]], before.shape, axes
    )
    variance = np.maximum(squares - total**2 / mass, 0) + 1e-3 * mass
    correlation = covariance / np.sqrt(variance * abs((pattern * before).sum()) + 1e-9)
    shifts = np.stack(np.meshgrid(*map(np.fft.fftfreq, before.shape), indexing="ij"))
    # Of matches that are equally good, the nearest is the likeliest.
    best = np.argmax(correlation - 2 * (shifts**2).sum(axis=0))
    return np.rint(shifts.reshape(before.ndim, -1)[:, best] * before.shape)


def correlation(first: np.ndarray, second: np.ndarray, focus: np.ndarray) -> float:
    """Pearson's r, weighted by ``focus``; 0 if either image is flat."""
    moments = np.cov(first.ravel(), second.ravel(), aweights=focus.ravel() + 1e-9, bias=True)
    return float(moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1] + 1e-12))


@dataclass(eq=False)
class Motion:
    """Cell x of an image shows a template at x + affine·(1, x − centre) + local(x)."""

    affine: np.ndarray
    local: np.ndarray
    basis: np.ndarray  # (1 + axes, cells)

    @classmethod
    def at_rest(cls, shape: tuple[int, ...]) -> "Motion":
        ndim = len(shape)
        places = np.indices(shape).reshape(ndim, -1) - (np.array(shape)[:, np.newaxis] - 1) / 2
        basis = np.vstack([np.ones(places.shape[1]), places], dtype=np.float32)
        return cls(
            np.zeros((ndim, ndim + 1), np.float32), np.zeros((ndim, *shape), np.float32), basis
        )

    def warp(self, template: np.ndarray) -> np.ndarray:
        centre = (np.array(template.shape) - 1) / 2
        to_template = self.affine + np.column_stack([centre, np.eye(len(centre))]).astype(
            np.float32
        )
        return sample_at(
            template, (to_template @ self.basis).reshape(self.local.shape) + self.local
        )

    def fit(self, template: np.ndarray, image: np.ndarray, focus: np.ndarray) -> None:
        """Improve the match: Gauss-Newton steps where ``focus`` is, then Thirion's demons."""
        slopes, weights = np.stack(np.gradient(image)), focus.ravel() / (focus.sum() + 1e-9)
        jacobian = (slopes.reshape(image.ndim, 1, -1) * self.basis).reshape(-1, image.size)
        ridge = 3e-4 * np.tile(
            [1] + [400] * image.ndim, image.ndim
        )  # a shift, or a strain at 20 cells
        solver = np.linalg.inv((jacobian * weights) @ jacobian.T + np.diag(ridge)) @ (
            jacobian * weights
        )
        for _ in range(_ITERATIONS):
            error = (image - self.warp(template)).ravel()
            # Noise in the slopes shortens each step, so take longer ones.
            self.affine += 1.5 * (solver @ (error - error @ weights)).reshape(self.affine.shape)
        stiffness = gaussian((slopes**2).sum(axis=0), _FLUID) + _DAMPING
        self.local *= 0.95  # where nothing holds it, the flow returns to the affine one
        for _ in range(_ITERATIONS):
            error = image - self.warp(template)
            for part, slope in zip(self.local, slopes, strict=True):
                part[...] = gaussian(part + gaussian(error * slope, _FLUID) / stiffness, _ELASTIC)

    def release(self) -> tuple[np.ndarray, np.ndarray]:
        """Take out the shift and the stretch along each axis, for the caller to apply instead."""
        shift, stretch = self.affine[:, 0].copy(), 1 + self.affine[:, 1:].diagonal()
        self.affine[:, 0] = 0
        np.fill_diagonal(self.affine[:, 1:], 0)
        return shift, stretch
