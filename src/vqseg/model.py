"""A fitted model, and its file: a ZIP archive of one JSON document and NumPy arrays."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.atomic import PathLike, replacing
from vqseg.errors import InputError

FORMAT = "vqseg-model"
FORMAT_VERSION = 1
MAX_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class Model:
    """What a preset learned. It holds nothing about a patient, not even a file name.

    Attributes
    ----------
    classes
        The label values that it gives.
    channels
        How many channels it takes.
    arrays
        The preset's own. Two have a fixed meaning, for people to look at: ``prototypes``
        (prototypes × features, in the input's units where that has a meaning) and
        ``prototype_classes`` (each prototype's label value).
    settings
        The preset's own, as JSON values. ``features`` names the prototypes' columns.
    """

    preset: str
    classes: tuple[int, ...]
    channels: int
    arrays: Mapping[str, np.ndarray] = field(repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    class_names: Mapping[int, str] = field(default_factory=dict)

    @property
    def prototypes(self) -> np.ndarray:
        return self.arrays["prototypes"]

    @property
    def prototype_classes(self) -> np.ndarray:
        return self.arrays["prototype_classes"]

    def save(self, path: PathLike) -> None:
        """Write one file. The same model always gives the same bytes."""
        header = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "preset": self.preset,
            "classes": [int(value) for value in self.classes],
            "class_names": {str(value): name for value, name in self.class_names.items()},
            "channels": self.channels,
            "settings": dict(self.settings),
        }
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header, indent=1))
            for name, array in self.arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def load_model(path: PathLike) -> Model:
    """Read a model file. It is never unpickled, so it cannot run code."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the model's path.")
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path)
    except InputError:
        raise
    except (
        zipfile.BadZipFile, zlib.error, ArithmeticError, AttributeError, EOFError, LookupError,
        OSError, RuntimeError, TypeError, ValueError,
    ) as error:  # fmt: skip
        raise InputError(
            f"{path} is damaged or is not a vqseg model ({error}). "
            "Give a file written by 'vqseg train' or Model.save."
        ) from error


def _read(archive: zipfile.ZipFile, path: Path) -> Model:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20} MB")
    header = json.loads(archive.read("model.json"))
    if header["format"] != FORMAT:
        raise ValueError("its format is another")
    if header["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {header['version']}; this vqseg reads up to "
            f"{FORMAT_VERSION}. Upgrade vqseg."
        )
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    model = Model(
        preset=str(header["preset"]),
        classes=tuple(int(value) for value in header["classes"]),
        channels=int(header["channels"]),
        arrays={name.removesuffix(".npy"): _read_array(archive, name) for name in names},
        settings=dict(header["settings"]),
        class_names={int(value): str(name) for value, name in header["class_names"].items()},
    )
    if not model.classes or not all(0 <= value < 2**32 for value in model.classes):
        raise ValueError(f"its classes are {model.classes}")
    if model.channels < 1:
        raise ValueError(f"it takes {model.channels} channels")
    if model.prototypes.shape[:-1] != model.prototype_classes.shape or model.prototypes.ndim != 2:
        raise ValueError("its prototypes and their classes do not fit together")
    for name, array in model.arrays.items():
        if not np.isfinite(array).all() or (name == "prototypes" and not array.size):
            raise ValueError(f"its array {name!r} is empty or not finite")
    return model


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise ValueError(f"{name} claims more than it holds")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
