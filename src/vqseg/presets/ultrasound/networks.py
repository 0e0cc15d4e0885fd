"""The stages' networks as a model, and the model that ships with the package."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.errors import InputError
from vqseg.model import Model
from vqseg.presets.declarations.ultrasound import OUTLINE_V1_FEATURES
from vqseg.presets.models import load_model

SHIPPED = Path(__file__).with_name("outline.vqseg")


@cache
def shipped_model() -> Model:
    return load_model(SHIPPED)


def to_model(stages: Sequence[GRBF], adapted_from: Model | None) -> Model:
    """The prototypes on show are the last stage's: 1 for the background, 2 for the object."""
    arrays = {
        f"stage{number}_{name}": array.astype(np.float32)
        for number, network in enumerate(stages)
        for name, array in network.to_arrays().items()
    }
    arrays["prototypes"] = stages[-1].prototypes.astype(np.float32)
    arrays["prototype_classes"] = 1 + stages[-1].prototype_classes
    settings = {"stages": len(stages)}
    if adapted_from:  # its data keep their credit
        settings["adapted_from"] = adapted_from.settings["trained_on"]
    return Model(
        "ultrasound", (1, 2), 1, arrays, settings, kind="outline-v1", features=OUTLINE_V1_FEATURES
    )


def outlines_objects(model: Model) -> bool:
    """Whether a model of this preset works from strokes, and not on regions of speckle."""
    return model.kind == "outline-v1"


def stages_of(model: Model) -> list[GRBF]:
    if not outlines_objects(model):
        raise InputError(
            "The model finds regions of speckle and cannot use strokes. Leave out the scribbles "
            "or the model, or give a model from 'vqseg train --preset ultrasound'."
        )
    return [
        GRBF.from_arrays(
            {name.removeprefix(f"stage{number}_"): a for name, a in model.arrays.items()}
        )
        for number in range(model.settings["stages"])
    ]
