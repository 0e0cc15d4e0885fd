"""Each voxel's channels, or its time course, as a row of features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.core.errors import GreyScaleError, InputError
from vqseg.core.image import Image
from vqseg.imaging.filters import clip_spikes
from vqseg.imaging.masker import Masker
from vqseg.prototypes.grbf import standardisation

# A fourth axis this long is time. Shorter ones are usually contrasts stacked in one file.
SERIES_LENGTH = 10
MOST_VALUES = 1 << 30  # voxels × features, which are all held in float32
_BELOW_ZERO = 0.15  # of a channel's level
_MOST_BELOW = 0.2  # the fraction of voxels that may lie further below


@dataclass(frozen=True)
class Spectra:
    """What the features are. They are divided by ``levels``, since MRI has no fixed scale."""

    names: list[str]
    levels: np.ndarray
    channels: int
    is_series: bool

    def in_input_units(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.levels

    def scaling(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A centre and scale that weigh channels equally; the moments of a series share one."""
        centre, scale = standardisation(table)
        if self.is_series:
            scale[:] = np.sqrt(table.var(axis=0, dtype=float).mean()) or 1
        return centre, scale

    def brightness(self, rows: np.ndarray) -> np.ndarray:
        """What orders prototypes: the first channel, or how much a time course rises."""
        return rows @ np.linspace(-1, 1, rows.shape[1]) if self.is_series else rows[:, 0]

    def require_like(self, names: Sequence[str], what: str) -> None:
        """Refuse features that differ from ``names`` in number, or in contrasts that both name."""
        found = [name for name in self.names if not name.startswith("channel")]
        expected = [name for name in names if not name.startswith("channel")]
        if len(self.names) != len(names) or (set(found) & set(expected) and found != expected):
            raise InputError(
                f"{what} has {_describe(self.names)}; expected {_describe(names)}. "
                "Give the same channels, in the same order."
            )

    def require_scale(self, table: np.ndarray, prototypes: np.ndarray, what: str) -> None:
        """Refuse channels whose zero is not that of a GRBF's or codebook's ``prototypes``.

        Those are in the features' units. Another gain does no harm, but an offset does.
        """
        some, lowest = table[:: len(table) // 8192 + 1], prototypes.min(axis=0)
        is_below = (some < np.minimum(lowest, 0) - _BELOW_ZERO).mean(axis=0) > _MOST_BELOW
        is_above = (lowest < 1 - 2 * _BELOW_ZERO) & (some.min(axis=0) > (1 + lowest) / 2)
        lacks_negatives = (lowest < -2 * _BELOW_ZERO) & (some.min(axis=0) >= 0)
        if not self.is_series and ((is_below | lacks_negatives).any() or is_above.all()):
            raise GreyScaleError(
                f"{what} is on another grey scale than the model's scans: its values have another "
                "zero, as after z-scoring. Give it as those were, or fit a model to it."
            )


def extract_spectra(image: Image, mask: np.ndarray | None) -> tuple[Spectra, Masker, np.ndarray]:
    """Build the table of voxels × features. Returns its description, its voxels and itself.

    A series loses each voxel's own mean, so that its course counts and not its brightness.
    """
    frames, channels = image.frames, image.channels
    size = int(np.prod(image.grid.shape) if mask is None else np.count_nonzero(mask))
    if size * frames * channels > MOST_VALUES:
        raise InputError(
            f"{image.name} has {size:,} voxels of {frames * channels} values each; this preset "
            f"takes {MOST_VALUES:,} values in all. Give a smaller mask, or fewer frames."
        )
    voxels = Masker.as_stored(mask, image.grid)
    columns = np.empty((frames, channels, size), np.float32)
    for frame, target in zip(image.stack, columns, strict=True):
        for channel, row in zip(frame, target, strict=True):
            row[:] = voxels.transform(channel)
            clip_spikes(row)

    names = list(image.channel_names) or [f"channel {c + 1}" for c in range(channels)]
    is_bare_series = frames == 1 and len(image.sources) <= 1 and not image.channel_names
    if is_bare_series and channels >= SERIES_LENGTH and image.grid.ndim == 3:
        columns, names = columns.transpose(1, 0, 2), names[:1]
    is_series = len(columns) >= SERIES_LENGTH
    odd_step = (size // 8192 + 1) | 1
    some = np.abs(columns[..., ::odd_step])
    levels = np.array([[_bright_level(row) for row in frame] for frame in some], np.float32)
    if is_series:
        levels[:] = levels.mean(axis=0)
        columns -= columns.mean(axis=0)
    columns /= levels[..., np.newaxis]
    if len(columns) > 1:
        suffixes = [f" {name}" for name in names] if len(names) > 1 else [""]
        names = [f"frame {t + 1}{suffix}" for t in range(len(columns)) for suffix in suffixes]
    table = columns.reshape(-1, size).T
    return Spectra(names, levels.ravel().astype(float), channels, is_series), voxels, table


def _bright_level(magnitudes: np.ndarray) -> float:
    """Find a bright value, which depends little on how much of each tissue is in view."""
    signal = magnitudes[magnitudes > 0]
    return float(np.quantile(signal, 0.98)) if len(signal) else 1.0


def _describe(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > 6 else ""
    return f"{len(names)} value(s) a voxel ({', '.join(names[:6])}{more})"
