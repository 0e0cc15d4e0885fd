"""The project file: one JSON document with a session's state, its labels and its inputs' paths.

It holds no voxel of the scan and nothing from its header. Paths are relative to the file.
``compat.projects`` upgrades the earlier formats.
"""

import base64
import hashlib
import json
import math
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.compat.projects import upgrade_project
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, file_digest, write_bytes
from vqseg.core.model import Model
from vqseg.core.prompts import Box, Point, Polygon, Prompts, Reading, Shape
from vqseg.io.formats import is_image_file, split_series
from vqseg.presets.models import as_model
from vqseg.viewer.codebook import PRESET
from vqseg.viewer.edits import add_distance, trace_prompt
from vqseg.viewer.stacks import SavedLabels, Strokes
from vqseg.viewer.state import SHAPE_KINDS, Classes, State

EXTENSION = ".vqproj"
FORMAT = "vqseg-project"
FORMAT_VERSION = 3
# What reading a damaged document raises.
DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError, zlib.error)
_COORDINATES: dict[type[Shape], str] = {Point: "index", Box: "bounds", Polygon: "vertices"}


@dataclass(frozen=True)
class Source:
    """The files of an image, a mask or a model. One that came from memory has none.

    Attributes
    ----------
    paths
        What to open: a file or a DICOM folder for each channel.
    files
        Everything that was read through them.
    """

    paths: tuple[Path, ...] = ()
    checksum: str = ""
    files: tuple[Path, ...] = ()

    @classmethod
    def describe(cls, given: object, files: Iterable[Path]) -> "Source":
        """Describe what was ``given``, as paths or as an object, and read from ``files``."""
        files = tuple(file.absolute() for file in files)
        parts = given if isinstance(given, list | tuple) else [given]
        paths = [Path(part).absolute() for part in parts if isinstance(part, str | Path)]
        if not paths:
            folders = {file for file in files if file.is_dir()}
            loose = (file for file in files if folders.isdisjoint(file.parents))
            paths = [file for file in loose if file in folders or is_image_file(file)]
        digest = hashlib.sha256()
        for file in filter(Path.is_file, files):
            digest.update(bytes.fromhex(file_digest(file)))
        return cls(tuple(paths), digest.hexdigest() if paths else "", files)

    def locate(self, role: str, project: PathLike) -> Any:
        """Return what a session takes for this role, if it is still there."""
        missing = [path for path in self.paths if not split_series(path)[0].exists()]
        if missing or not self.paths:
            cause = f"{missing[0]} is gone" if missing else "it came from no file"
            raise InputError(
                f"{project} cannot find its {role}: {cause}. To go on, {_advise(role)}"
            )
        return self.paths if role == "image" else self.paths[0]

    def compare(self, now: "Source", role: str, project: PathLike, is_named: bool) -> list[str]:
        """Refuse a change, or give a note about it if the user named the file."""
        if self.checksum in ("", now.checksum):
            return []
        if is_named:
            return [f"The {role} is not the one that was saved. Check that the strokes fit."]
        raise InputError(
            f"The {role} ({', '.join(map(str, now.paths))}) has changed since {project} was "
            f"saved. To use it as it is, {_advise(role)}"
        )


@dataclass(frozen=True)
class Project:
    """Everything that restores a session.

    Attributes
    ----------
    sources
        By role: "image", and perhaps "mask" and "model".
    codebook
        The prototypes that the assignment refers to. Annealing again might number them otherwise.
    labels
        Those that the user had seen, if they had been computed.
    legacy_model, infer_background
        Only for earlier formats: see ``compat.projects.upgrade_project``.
    """

    state: State
    sources: Mapping[str, Source]
    seed: int
    codebook: Model | None
    labels: SavedLabels | None = None
    legacy_model: Path | None = None
    infer_background: bool = False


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
                "paths": [relative_path(file, folder) for file in source.paths],
                "sha256": source.checksum,
            }
            for role, source in project.sources.items()
        },
        "spacing": state.spacing,
        "contrasts": state.contrasts,
        "seed": project.seed,
        "preset": state.preset,
        "mode": state.mode,
        **encode_classes(state.classes),
        "assignment": dict(state.assignment),
        "codebook": project.codebook and _encode_codebook(project.codebook),
        "prompts": [_encode_prompt(prompt) for prompt in state.prompts],
        "reading": state.reading,
        "distances": [distance._asdict() for distance in state.distances],
        "no_object": state.is_empty,
        "labels": project.labels and _encode_labels(project.labels),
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
    write_bytes(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_project(path: PathLike) -> Project:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the project's path.")
    try:
        document, folder = json.loads(path.read_bytes()), path.absolute().parent
        _require(document["format"] == FORMAT, "its format is another")
        if document["version"] == FORMAT_VERSION:
            return _decode_project(document, folder)
        if document["version"] < FORMAT_VERSION:
            document, model, infer_background = upgrade_project(document)
            project = _decode_project(document, folder)
            return replace(project, legacy_model=model, infer_background=infer_background)
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a vqseg project ({error!r:.200}). "
            "Give a file saved by 'vqseg label' or Session.save."
        ) from error
    raise InputError(
        f"{path} has project format {document['version']}; this vqseg reads up to "
        f"{FORMAT_VERSION}. Upgrade vqseg."
    )


def encode_classes(classes: Classes) -> dict[str, Any]:
    entries = {v: {"name": name, "colour": classes.colours[v]} for v, name in classes.names.items()}
    return {"classes": entries, "background": classes.background}


def decode_classes(document: dict[str, Any]) -> Classes:
    entries = {int(value): entry for value, entry in document["classes"].items()}
    _require(min(entries) > 0 and document["background"] in (None, *entries), "classes")
    return Classes(
        {value: str(entry["name"]) for value, entry in entries.items()},
        {value: entry["colour"] for value, entry in entries.items()},
        document["background"],
    )


def decode_reading(numbers: list[float] | None) -> Reading | None:
    reading = Reading(int(numbers[0]), *map(float, numbers[1:])) if numbers else None
    return Prompts(reading=reading).reading  # which checks it


def relative_path(path: Path, folder: Path) -> str:
    """Express a path from a folder. A link keeps its own name, as its target may move apart."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _decode_project(document: dict[str, Any], folder: Path) -> Project:
    spacing, strokes = document["spacing"], _decode_strokes(document["strokes"])
    state = State(
        preset=document["preset"],
        classes=decode_classes(document),
        strokes=strokes,
        prompts=tuple(_decode_prompt(fields, strokes) for fields in document["prompts"]),
        assignment={int(key): int(value) for key, value in document["assignment"].items()},
        mode=document["mode"],
        is_empty=bool(document["no_object"]),
        spacing=spacing and tuple(map(float, spacing)),
        contrasts=tuple(map(str, document.get("contrasts") or ())) or None,
        reading=decode_reading(document.get("reading")),
    )
    for fields in document.get("distances", ()):
        state = add_distance(state, fields["ends"], fields["frame"])
    codebook = document["codebook"] and _decode_codebook(document["codebook"])
    prototypes = range(1, len(codebook.prototypes) + 1 if codebook else 1)
    _require(state.preset in presets.NAMES and state.mode in ("paint", "assign"), "preset or mode")
    _require(state.used_classes <= set(state.names), "unknown class")
    _require(all(key in prototypes for key in state.assignment), "unknown prototype")
    sources = {
        role: Source(tuple(_find_file(text, folder) for text in entry["paths"]), entry["sha256"])
        for role, entry in document["sources"].items()
    }
    _require({"image"} <= set(sources) <= {"image", "mask", "model"}, "sources")
    labels = document["labels"] and _decode_labels(document["labels"], strokes)
    return Project(state, sources, int(document["seed"]), codebook, labels)


def _encode_prompt(prompt: Shape) -> dict[str, Any]:
    kind, indices = SHAPE_KINDS[type(prompt)], getattr(prompt, _COORDINATES[type(prompt)])
    return {"kind": kind, "class": prompt.value, "frame": prompt.frame, "indices": indices}


def _decode_prompt(fields: dict[str, Any], strokes: Strokes) -> Shape:
    kind = {name: kind for kind, name in SHAPE_KINDS.items()}[fields["kind"]]
    prompt = kind(fields["indices"], int(fields["class"]), fields["frame"])
    path = trace_prompt(prompt)
    is_inside = (path >= 0).all() and (path <= np.subtract(strokes.shape, 1)).all()
    _require(bool(is_inside and prompt.value and prompt.frame < strokes.frames), "a prompt")
    return prompt


def _encode_labels(labels: SavedLabels) -> dict[str, Any]:
    fields = {key: value for key, value in vars(labels).items() if key not in ("shape", "packed")}
    return fields | {"zlib": [base64.b64encode(frame).decode() for frame in labels.packed]}


def _decode_labels(fields: dict[str, Any], strokes: Strokes) -> SavedLabels:
    labels = SavedLabels(
        strokes.shape,
        tuple(base64.b64decode(frame, validate=True) for frame in fields["zlib"]),
        tuple(map(int, fields["classes"])),
        fields["background"] and int(fields["background"]),
        tuple(map(str, fields["notes"])),
        {name: float(value) for name, value in fields["checks"].items()},
        tuple(map(str, fields["maps"])),
    )
    _require(len(labels) in (1, strokes.frames) and math.prod(labels.shape) < 1 << 32, "labels")
    _require(all(frame.max() <= max(labels.classes) for frame in labels), "the labels' classes")
    return labels


def _decode_strokes(fields: dict[str, Any]) -> Strokes:
    runs = {
        int(frame): (np.array(entry["values"], np.uint16), np.array(entry["lengths"], np.intp))
        for frame, entry in fields["runs"].items()
    }
    strokes = Strokes(tuple(fields["shape"]), int(fields["frames"]), fields["order"], runs)
    _require(strokes.order in ("C", "F"), "the strokes' order")
    for frame, (values, lengths) in runs.items():
        fills = lengths.min() > 0 and sum(lengths.tolist()) == math.prod(strokes.shape)
        _require(fills and values.shape == lengths.shape and 0 <= frame < len(strokes), "strokes")
    return strokes


def _encode_codebook(model: Model) -> dict[str, Any]:
    arrays = {
        name: {"type": array.dtype.name, "values": array.tolist()}
        for name, array in model.arrays.items()
    }
    settings = {"features": model.features, **model.settings}
    return {"channels": model.channels, "settings": settings, "arrays": arrays}


def _decode_codebook(fields: dict[str, Any]) -> Model:
    arrays = {
        name: np.array(entry["values"], entry["type"]) for name, entry in fields["arrays"].items()
    }
    _require(all(array.dtype.kind in "uif" for array in arrays.values()), "the codebook's types")
    classes = tuple(np.unique(arrays["prototype_classes"]).tolist())
    channels, settings = int(fields["channels"]), dict(fields["settings"])
    features = tuple(settings.pop("features"))
    return as_model(
        Model(PRESET, classes, channels, arrays, settings, kind="codebook", features=features)
    )


def _find_file(text: str, folder: Path) -> Path:
    """Follow a relative path or, if nothing is there, look for its name beside the project."""
    places = [Path(os.path.normpath(folder.resolve() / text)), folder / Path(text).name]
    return next((place for place in places if split_series(place)[0].exists()), places[0])


def _advise(role: str) -> str:
    option = "IMAGE..." if role == "image" else f"--{role} F"
    return f"name it: 'vqseg label PROJECT {option}', or Session.open(project, {role}=...)."


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(what)
