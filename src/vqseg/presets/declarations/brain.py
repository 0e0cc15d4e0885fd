"""The preset "brain". A model holds the "tissues", or a network on each voxel's "context"."""

from collections.abc import Sequence

from vqseg.model import Model
from vqseg.presets.declarations import Abilities, Kind
from vqseg.presets.declarations.requirements import (
    require,
    require_array,
    require_classes,
    require_features,
    require_grbf,
)

MOST_CLASSES = 128
TISSUE_NAMES = {1: "CSF", 2: "grey matter", 3: "white matter"}

SIGNAL_SCALE = 1.0  # mm, as are the next two
TISSUE_SCALES = (1.5, 3.0, 6.0)
DEPTH_SCALES = (1.5, 10.0)
PLACES = ("superior", "anterior", "right", "lateral")  # the last features


def within(name: str, scale: float) -> str:
    """What the local mean of a feature is called."""
    return f"{name} within {scale:g} mm"


def feature_names(channels: Sequence[str]) -> tuple[str, ...]:
    """A voxel's context, for channels with these names."""
    return (
        *channels,
        *(within(name, SIGNAL_SCALE) for name in channels),
        "CSF fraction",
        "white matter fraction",
        *(within(name, scale) for name in ("CSF", "white matter") for scale in TISSUE_SCALES),
        *(within("brain", scale) for scale in DEPTH_SCALES),
        *PLACES,
    )


def _check_tissues(model: Model) -> None:
    require(model.classes == tuple(TISSUE_NAMES), "its classes are not the three tissues")
    require(len(model.features) == model.channels, "its features are not its channels")
    require_array(model, "tissues", [3, model.channels])


def _check_context(model: Model) -> None:
    require_array(model, "tissues", [3, model.channels])
    require_features(model, feature_names(model.features[: model.channels]))
    require_classes(model, MOST_CLASSES + 1)  # one more may stand for all that is unpainted
    require_grbf(model)
    require(model.settings.get("places") in ("own", "known", "none"), "it lacks its 'places'")


ABILITIES = Abilities(
    {"tissues": Kind(_check_tissues), "context": Kind(_check_context)},
    own_classes=TISSUE_NAMES,
    registers_channels=True,
)
