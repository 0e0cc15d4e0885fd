"""A brain's maps in MNI space."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from vqseg.core.image import Image, Labels
from vqseg.core.progress import announce
from vqseg.core.result import Map
from vqseg.imaging.resample import resample, resample_array, stack_channels
from vqseg.imaging.warp import Warp
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.morphometry import matching


class Normalisation:
    """The warp from the template to a recognised brain. It resamples flat arrays of voxels."""

    def __init__(self, anatomy: Anatomy) -> None:
        assert anatomy.recognition
        announce("Registering to the template")
        self._masker = masker = anatomy.masker
        detection, posteriors = anatomy.recognition.detection, anatomy.recognition.posteriors
        abnormal = anatomy.abnormal
        if abnormal is not None:
            abnormal = resample_array(masker.to_box(abnormal), masker.box_grid, posteriors.cells)
        brain = matching.describe_brain(masker.grid, detection, posteriors, abnormal)
        self.warp = matching.find_warp(brain, matching.describe_template())
        self.checks = matching.check_fit(brain, matching.describe_template(), self.warp)

    @cached_property
    def inverse(self) -> Warp:
        return self.warp.inverse()

    def warp_channels(self, rows: np.ndarray, names: Sequence[str] = ()) -> Image:
        stack = stack_channels([self._masker.to_box(row) for row in rows])[np.newaxis]
        image = Image(stack, self._masker.box_grid, channel_names=tuple(names))
        return resample(image, self.warp.fixed, self.warp)

    def modulate(self, rows: np.ndarray) -> Image:
        """Warp fractions and multiply them by the Jacobian determinant, which keeps their sums."""
        image = self.warp_channels(rows)
        stack = np.asarray(image.stack)
        stack *= self.warp.jacobian().array
        return replace(image, stack=stack)

    def warp_mask(self, mask: Map, colour: str | None) -> Labels:
        stack, colours = mask().astype(np.uint8), {1: colour} if colour else {}
        labels = Labels(stack, self._masker.grid, mask.names, colours)
        return resample(labels, self.warp.fixed, self.warp)
