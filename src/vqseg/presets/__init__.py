"""The presets. Each package declares its abilities, and its module ``preset`` does the work."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from vqseg.core.errors import InputError

if TYPE_CHECKING:
    from vqseg.presets.contract import Preset
    from vqseg.presets.declaration import Abilities

NAMES = ("l2lvq", "multispectral", "outline", "ultrasound", "brain")


def load(name: str) -> "Preset":
    """Import the preset called ``name``."""
    return cast("Preset", import_module(f"vqseg.presets.{_known(name)}.preset"))


def abilities(name: str) -> "Abilities":
    """What the preset called ``name`` can do. This does not import the preset itself."""
    return import_module(f"vqseg.presets.{_known(name)}").ABILITIES


def _known(name: str) -> str:
    if name not in NAMES:
        raise InputError(f"There is no preset {name!r}. Choose one of: {', '.join(NAMES)}.")
    return name
