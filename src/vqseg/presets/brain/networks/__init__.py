"""The networks that come with the preset. ``examples/train_brain.py`` makes them."""

from functools import cache
from pathlib import Path

from vqseg.features.encoder import Encoder
from vqseg.model import Model
from vqseg.presets.learned import encoder_of
from vqseg.presets.models import load_model

FOLDER = Path(__file__).parent


@cache
def shipped_model(name: str) -> Model:
    return load_model(FOLDER / f"{name}.vqseg")


def shipped(name: str) -> Encoder:
    return encoder_of(shipped_model(name))
