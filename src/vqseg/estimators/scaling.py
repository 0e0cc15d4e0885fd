"""Standardise features so that neither their unit nor a few wild values matter."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vqseg.codebooks.grbf import standardisation

_USUAL = 0.8  # the quantile of deviations from a class's median that is called usual
_WILD = 20  # times that is an outlier
_LEAST_KNEE = 8.0  # standard deviations


@dataclass(frozen=True, eq=False)
class RobustScaling:
    """Linear up to each feature's ``knee``, which only outliers pass, and logarithmic beyond."""

    centre: np.ndarray
    scale: np.ndarray
    knee: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> Self:
        """From the samples that lie near the rest of their class, however far that class lies."""
        weights = np.ones(len(samples)) if weights is None else weights
        samples, targets, weights = (each[weights > 0] for each in (samples, targets, weights))
        classes, targets = np.unique(targets, return_inverse=True)
        rows = [np.flatnonzero(targets == k) for k in range(len(classes))]
        fitted = []
        for column in samples.T:
            column = column.astype(float)
            medians = [np.quantile(column[own], 0.5, method="nearest") for own in rows]
            deviations = np.abs(column - np.take(medians, targets))
            varied = deviations[deviations > 0]
            usual = np.quantile(varied, _USUAL, method="lower") if len(varied) else 0
            kept = deviations <= _WILD * usual
            unit = 2.0 ** np.frexp(np.abs(column[kept]).max())[1]  # keeps squares within range
            centre, scale = (x * unit for x in standardisation(column[kept] / unit, weights[kept]))
            knee = max(np.abs(column[kept] - centre).max() / scale, _LEAST_KNEE)
            fitted.append((centre, scale, knee))
        return cls(*np.array(fitted).T)

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """In float32, with offsets and scales taken off at full precision."""
        with np.errstate(over="ignore"):
            return self._bent((samples - self.centre) / self.scale, np.log1p).astype(np.float32)

    def undo(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * self._bent(standard.astype(float), np.expm1)

    def _bent(self, values: np.ndarray, bend: np.ufunc) -> np.ndarray:
        far = np.nonzero(np.abs(values) > self.knee)
        knees, beyond = self.knee[far[1]], np.nan_to_num(values[far])
        values[far] = np.sign(beyond) * (knees + bend(np.abs(beyond) - knees))
        return values
