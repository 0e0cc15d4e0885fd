"""Offer the morphometric maps. Their modules are imported only when one is asked for."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from vqseg.core.outputs import OUTPUTS
from vqseg.core.result import Map
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.morphometry.parcel_names import PARCEL_NAMES

if TYPE_CHECKING:
    from vqseg.presets.brain.morphometry.cortex import Cortex
    from vqseg.presets.brain.morphometry.normalisation import Normalisation

NAMES = [name for name, output in OUTPUTS.items() if output.request in ("morphometry", "mni")]
TOO_THICK = "the cortex is thinner than the scan's slices. Use a T1-weighted scan of about 1 mm."

_THICKEST_SLICE = 2.5  # mm

Flat = Callable[[], np.ndarray]


def offer_cortex_maps(anatomy: Anatomy, structures: Flat) -> dict[str, Map]:
    """Offer the parcels and, if the voxels are fine enough, the thickness."""
    to_grid = anatomy.masker.inverse_transform

    @cache
    def cortex() -> "Cortex":
        from vqseg.presets.brain.morphometry.cortex import Cortex

        return Cortex(anatomy, structures())

    parcels = Map(
        lambda: to_grid(cortex().parcel_map())[np.newaxis],
        PARCEL_NAMES,
        figures=lambda: cortex().measure_volumes(),
    )
    if anatomy.masker.steps.max() > _THICKEST_SLICE:
        return {"parcels": parcels}
    thickness = Map(
        lambda: to_grid(cortex().thickness_map())[np.newaxis, np.newaxis],
        figures=lambda: cortex().measure_thicknesses(),
    )
    return {"parcels": parcels, "thickness": thickness}


def offer_mni_maps(anatomy: Anatomy, fractions: Flat, masks: Mapping[str, Map]) -> dict[str, Map]:
    """Offer the warps, and the image, the classes' fractions and any of the masks in MNI space."""

    @cache
    def fit() -> "Normalisation":
        from vqseg.presets.brain.morphometry.normalisation import Normalisation

        return Normalisation(anatomy)

    def offer_mask(name: str) -> Map:
        return Map(lambda: fit().warp_mask(masks[name], OUTPUTS[name].colour), masks[name].names)

    return {
        "mni_image": Map(
            lambda: fit().warp_channels(
                anatomy.channels.in_input_units(), anatomy.image.channel_names
            ),
            checks=lambda: fit().checks,
        ),
        "mni_fractions": Map(lambda: fit().warp_channels(fractions())),
        "mni_modulated": Map(lambda: fit().modulate(fractions())),
        **{f"mni_{name}": offer_mask(name) for name in ("lesions", "abnormal") if name in masks},
        "mni_transform": Map(lambda: fit().warp),
        "mni_inverse": Map(lambda: fit().inverse),
    }
