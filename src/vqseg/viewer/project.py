"""The project file: one JSON document with a session's state, and the way to its scan.

It holds no voxel of the scan and nothing from its header. Paths are relative to the file.
"""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.atomic import PathLike, replacing
from vqseg.errors import InputError
from vqseg.io.formats import split_series
from vqseg.model import Model
from vqseg.viewer.sources import Source
from vqseg.viewer.state import MOST_CLASSES, State
from vqseg.viewer.strokes import Strokes

EXTENSION = ".vqproj"
FORMAT = "vqseg-project"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Project:
    """All that restores a session.

    Attributes
    ----------
    sources
        By role: "image", and perhaps "mask" and "model".
    codebook
        The prototypes that the assignment counts. Annealing again might number them otherwise.
    """

    state: State
    sources: Mapping[str, Source]
    spacing: list[float] | None
    seed: int
    codebook: Model | None


def is_project(path: PathLike) -> bool:
    return Path(path).suffix.lower() == EXTENSION


def write_project(project: Project, path: PathLike) -> None:
    state, strokes = project.state, project.state.strokes
    folder = Path(path).absolute().parent
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "sources": {
            role: {"paths": [_relative(p, folder) for p in source.paths], "sha256": source.checksum}
            for role, source in project.sources.items()
        },
        "spacing": project.spacing,
        "seed": project.seed,
        "preset": state.preset,
        "mode": state.mode,
        "classes": {v: {"name": n, "colour": state.colours[v]} for v, n in state.names.items()},
        "assignment": dict(state.assignment),
        "codebook": project.codebook and _codebook_fields(project.codebook),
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
    with replacing(path) as temporary:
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
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or is not a vqseg project ({error!r:.200}). "
            "Give a file saved by 'vqseg label' or Session.save."
        ) from error
    raise InputError(
        f"{path} has project format {document['version']}; this vqseg reads up to "
        f"{FORMAT_VERSION}. Upgrade vqseg."
    )


def _project(document: dict[str, Any], folder: Path) -> Project:
    classes = {int(value): entry for value, entry in document["classes"].items()}
    state = State(
        preset=document["preset"],
        names={value: str(entry["name"]) for value, entry in classes.items()},
        colours={value: entry["colour"] for value, entry in classes.items()},
        strokes=_strokes(document["strokes"]),
        assignment={int(key): int(value) for key, value in document["assignment"].items()},
        mode=document["mode"],
    )
    codebook = document["codebook"] and _codebook(document["codebook"])
    prototypes = range(1, len(codebook.prototypes) + 1 if codebook else 1)
    _require(state.preset in presets.NAMES and state.mode in ("paint", "assign"), "preset or mode")
    _require(bool(classes) and all(0 < value <= MOST_CLASSES for value in classes), "classes")
    _require(all(re.fullmatch("#[0-9a-f]{6}", c) for c in state.colours.values()), "colours")
    _require(state.strokes.values | {*state.assignment.values()} <= set(classes), "unknown class")
    _require(all(key in prototypes for key in state.assignment), "unknown prototype")
    sources = {
        role: Source(tuple(_found(text, folder) for text in entry["paths"]), entry["sha256"])
        for role, entry in document["sources"].items()
    }
    _require({"image"} <= set(sources) <= {"image", "mask", "model"}, "sources")
    spacing = document["spacing"] and [float(step) for step in document["spacing"]]
    return Project(state, sources, spacing, int(document["seed"]), codebook)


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
    return {"channels": model.channels, "settings": dict(model.settings), "arrays": arrays}


def _codebook(fields: dict[str, Any]) -> Model:
    arrays = {
        name: np.array(entry["values"], entry["type"]) for name, entry in fields["arrays"].items()
    }
    _require(all(array.dtype.kind in "uif" for array in arrays.values()), "the codebook's types")
    classes = tuple(np.unique(arrays["prototype_classes"]).tolist())
    return Model("multispectral", classes, int(fields["channels"]), arrays, fields["settings"])


def _relative(path: Path, folder: Path) -> str:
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
