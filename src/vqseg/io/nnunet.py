"""The ``dataset.json`` of nnU-Net (versions 1 and 2) and of the Medical Segmentation Decathlon."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vqseg.core.errors import InputError
from vqseg.core.image import Labels
from vqseg.io.formats import explain_errors

DESCRIPTION = "dataset.json"
IGNORE = "ignore"  # the name of the label for voxels that were not annotated


class Description(NamedTuple):
    """The channels' names in order, and the classes' names by value."""

    channels: tuple[str, ...]
    names: dict[int, str]


def read_description(folder: Path) -> Description | None:
    """Read a data set's description; None if ``folder`` is no such data set."""
    path = folder / DESCRIPTION
    if not (path.is_file() and (folder / "imagesTr").is_dir()):
        return None
    with explain_errors(path, "nnU-Net's description of a data set"):
        document = json.loads(path.read_bytes())
        channels = document.get("channel_names") or document["modality"]
        names = {}
        for name, value in document["labels"].items():
            if name.isdecimal() and isinstance(value, str):  # version 1 has them the other way
                name, value = value, name
            values = value if isinstance(value, list) else [value]
            if len(values) == 1:  # a region of several values names none of them
                names[int(values[0])] = name
        return Description(tuple(str(channels[key]) for key in sorted(channels, key=int)), names)


def name_classes(labels: Labels, description: Description) -> Labels:
    """Give labels the description's names. Refuse those that are only partly annotated."""
    names = {v: name for v, name in description.names.items() if v and name != f"Class {v}"}
    for value in [value for value, name in names.items() if name == IGNORE]:
        if any((frame == value).any() for frame in labels.stack):
            raise InputError(
                f"{labels.name} has voxels with nnU-Net's ignore label, which would count as a "
                "class. Label them, or leave this case out."
            )
        del names[value]
    return replace(labels, names=names)
