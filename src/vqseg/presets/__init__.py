"""The four recipes. Each is a module or package that provides ``contract.Preset``."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from vqseg.errors import InputError

if TYPE_CHECKING:
    from vqseg.presets.contract import Preset

NAMES = ("l2lvq", "multispectral", "ultrasound", "brain")


def load(name: str) -> "Preset":
    """Import the preset called ``name``."""
    if name not in NAMES:
        raise InputError(f"There is no preset {name!r}. Choose one of: {', '.join(NAMES)}.")
    return cast("Preset", import_module(f"vqseg.presets.{name}"))
