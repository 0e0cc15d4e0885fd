"""The networks that come with the preset. ``recipes/brain/train.py`` makes them."""

from functools import cache
from pathlib import Path

from vqseg.core.model import Model
from vqseg.networks.inference import Encoder
from vqseg.networks.models import encoder_of
from vqseg.presets.models import load_model

FOLDER = Path(__file__).parent


@cache
def shipped_model(name: str) -> Model:
    return load_model(FOLDER / f"{name}.vqseg")


def shipped(name: str) -> Encoder:
    return encoder_of(shipped_model(name))
