"""The project file: one JSON document with a session's state, and the way to its scan.

It holds no voxel of the scan and nothing from its header. Paths are relative to the file.
Version 2 added the box, the mark for no object, and the labels themselves.
"""

import base64
import json
import math
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.compat.models import upgrade_model
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, atomic_write
from vqseg.core.model import Model
from vqseg.io.formats import split_series
from vqseg.presets.models import as_model, load_model
from vqseg.viewer.codebook import PRESET
from vqseg.viewer.saved import SavedLabels
from vqseg.viewer.sources import Source
from vqseg.viewer.state import MOST_CLASSES, Box, State
from vqseg.viewer.strokes import Strokes

EXTENSION = ".vqproj"
FORMAT = "vqseg-project"
FORMAT_VERSION = 2
_MODEL_OF_VERSION_1 = Path(__file__).parents[1] / "compat" / "outline_v1.vqseg"
# What reading a damaged document raises.
DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError, zlib.error)


@dataclass(frozen=True)
class Project:
    """All that restores a session.

    Attributes
    ----------
    sources
        By role: "image", and perhaps "mask" and "model".
    codebook
        The prototypes that the assignment counts. Annealing again might number them otherwise.
    labels
        Those that the user had seen, if they had been computed.
    labelled_by
        For a project of version 1, which has no labels: the shipped model that gave them.
    """

    state: State
    sources: Mapping[str, Source]
    seed: int
    codebook: Model | None
    labels: SavedLabels | None = None
    labelled_by: Model | None = None


def is_project(path: PathLike) -> bool:
    return Path(path).suffix.lower() == EXTENSION


def write_project(project: Project, path: PathLike) -> None:
    state, strokes = project.state, project.state.strokes
    folder = Path(path).absolute().parent
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "sources": {
            role: {
                "paths": [relative_path(p, folder) for p in source.paths],
                "sha256": source.checksum,
            }
            for role, source in project.sources.items()
        },
        "spacing": state.spacing,
        "seed": project.seed,
        "preset": state.preset,
        "mode": state.mode,
        "classes": classes_fields(state.names, state.colours),
        "assignment": dict(state.assignment),
        "codebook": project.codebook and _codebook_fields(project.codebook),
        "box": state.box and {"class": state.box.value, "bounds": state.box.bounds},
        "no_object": state.is_empty,
        "labels": project.labels and _labels_fields(project.labels),
        "strokes": {
            "shape": list(map(int, strokes.shape)),
            "frames": strokes.frames,
            "order": strokes.order,
            "runs": {
                frame: {"values": values.tolist(), "lengths": lengths.tolist()}
                for frame, (values, lengths) in sorted(strokes.runs.items())
            },
        },
    }
    lines = (f' "{key}": {json.dumps(value)}' for key, value in document.items())
    with atomic_write(path) as temporary:
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_project(path: PathLike) -> Project:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the project's path.")
    try:
        document = json.loads(path.read_bytes())
        _require(document["format"] == FORMAT, "its format is another")
        if document["version"] <= FORMAT_VERSION:
            return _project(document, path.absolute().parent)
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a vqseg project ({error!r:.200}). "
            "Give a file saved by 'vqseg label' or Session.save."
        ) from error
    raise InputError(
        f"{path} has project format {document['version']}; this vqseg reads up to "
        f"{FORMAT_VERSION}. Upgrade vqseg."
    )


def _project(document: dict[str, Any], folder: Path) -> Project:
    if is_first := document["version"] == 1:
        document |= {"box": None, "no_object": False, "labels": None}
    names, colours = read_classes(document["classes"])
    box, spacing = document["box"], document["spacing"]
    state = State(
        preset=document["preset"],
        names=names,
        colours=colours,
        strokes=_strokes(document["strokes"]),
        assignment={int(key): int(value) for key, value in document["assignment"].items()},
        mode=document["mode"],
        box=box and Box(int(box["class"]), tuple(map(int, box["bounds"]))),
        is_empty=bool(document["no_object"]),
        spacing=spacing and tuple(map(float, spacing)),
    )
    codebook = document["codebook"] and _codebook(document["codebook"])
    prototypes = range(1, len(codebook.prototypes) + 1 if codebook else 1)
    _require(state.preset in presets.NAMES and state.mode in ("paint", "assign"), "preset or mode")
    _require(state.prompted | {*state.assignment.values()} <= set(names), "unknown class")
    _require(state.box is None or len(state.box.bounds) == 4, "the box")
    _require(all(key in prototypes for key in state.assignment), "unknown prototype")
    sources = {
        role: Source(tuple(_found(text, folder) for text in entry["paths"]), entry["sha256"])
        for role, entry in document["sources"].items()
    }
    _require({"image"} <= set(sources) <= {"image", "mask", "model"}, "sources")
    labels = document["labels"] and _labels(document["labels"], state.strokes)
    labelled_by = None
    if is_first and state.mode == "paint" and state.prompted and "model" not in sources:
        shipped = load_model(_MODEL_OF_VERSION_1)
        labelled_by = shipped if shipped.preset == state.preset else None
    return Project(state, sources, int(document["seed"]), codebook, labels, labelled_by)


def classes_fields(names: Mapping[int, str], colours: Mapping[int, str]) -> dict[int, Any]:
    return {value: {"name": name, "colour": colours[value]} for value, name in names.items()}


def read_classes(fields: dict[str, Any]) -> tuple[dict[int, str], dict[int, str]]:
    """The names and the colours."""
    names = {int(value): str(entry["name"]) for value, entry in fields.items()}
    colours = {int(value): entry["colour"] for value, entry in fields.items()}
    _require(bool(names) and all(0 < value <= MOST_CLASSES for value in names), "classes")
    _require(all(re.fullmatch("#[0-9a-f]{6}", colour) for colour in colours.values()), "colours")
    return names, colours


def _labels_fields(labels: SavedLabels) -> dict[str, Any]:
    frames = [base64.b64encode(frame).decode() for frame in labels.packed]
    return {"classes": labels.classes, "background": labels.background, "zlib": frames}


def _labels(fields: dict[str, Any], strokes: Strokes) -> SavedLabels:
    packed = tuple(base64.b64decode(frame, validate=True) for frame in fields["zlib"])
    background = fields["background"] and int(fields["background"])
    labels = SavedLabels(strokes.shape, packed, tuple(map(int, fields["classes"])), background)
    _require(len(labels) in (1, strokes.frames) and math.prod(labels.shape) < 1 << 32, "labels")
    _require(all(frame.max() <= max(labels.classes) for frame in labels), "the labels' classes")
    return labels


def _strokes(fields: dict[str, Any]) -> Strokes:
    runs = {
        int(frame): (np.array(entry["values"], np.uint8), np.array(entry["lengths"], np.intp))
        for frame, entry in fields["runs"].items()
    }
    strokes = Strokes(tuple(fields["shape"]), int(fields["frames"]), fields["order"], runs)
    _require(strokes.order in ("C", "F"), "the strokes' order")
    for frame, (values, lengths) in runs.items():
        fills = lengths.min() > 0 and sum(lengths.tolist()) == math.prod(strokes.shape)
        _require(fills and values.shape == lengths.shape and 0 <= frame < len(strokes), "strokes")
    return strokes


def _codebook_fields(model: Model) -> dict[str, Any]:
    arrays = {
        name: {"type": array.dtype.name, "values": array.tolist()}
        for name, array in model.arrays.items()
    }
    settings = {"features": model.features, **model.settings}
    return {"channels": model.channels, "settings": settings, "arrays": arrays}


def _codebook(fields: dict[str, Any]) -> Model:
    arrays = {
        name: np.array(entry["values"], entry["type"]) for name, entry in fields["arrays"].items()
    }
    _require(all(array.dtype.kind in "uif" for array in arrays.values()), "the codebook's types")
    classes = tuple(np.unique(arrays["prototype_classes"]).tolist())
    channels, settings = int(fields["channels"]), fields["settings"]
    model = Model(PRESET, classes, channels, arrays, settings, kind="", features=())
    return as_model(upgrade_model(model))


def relative_path(path: Path, folder: Path) -> str:
    """A linked file keeps its own name, since its target may lie in a store that moves apart."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _found(text: str, folder: Path) -> Path:
    """Where the path leads or, if nothing is there, its namesake beside the project."""
    places = [Path(os.path.normpath(folder.resolve() / text)), folder / Path(text).name]
    return next((place for place in places if split_series(place)[0].exists()), places[0])


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(what)
