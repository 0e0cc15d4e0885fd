"""A fitted model, its file (a ZIP archive of JSON and NumPy arrays), and checks on its contents."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, atomic_write

FORMAT = "vqseg-model"
FORMAT_VERSION = 2
MAX_BYTES = 256 << 20  # packed or unpacked
_MAX_HEADER_BYTES = 4 << 20
_MAX_MEMBERS = 4096
_MAX_DEPTH = 8  # of lists and objects in the header
_MAX_PROTOTYPES = 4096
LARGEST = float(np.finfo(np.float32).max)  # models are applied in float32
SMALLEST = float(np.finfo(np.float32).tiny)


class ModelError(Exception):
    """A model is not what its format or its kind requires. The text says why, as a clause."""


@dataclass(frozen=True, eq=False)
class Model:
    """What a preset learned. It holds nothing about a patient, not even a file name.

    Attributes
    ----------
    preset, kind
        The preset that applies it, and which of that preset's kinds of model it is.
    features
        The names of the prototypes' columns, in order.
    classes
        The label values that it gives, ascending.
    channels
        How many channels it takes.
    arrays
        The preset's own. Two have a fixed meaning, for people to look at: ``prototypes``
        (prototypes × features, in the input's units where that has a meaning) and
        ``prototype_classes`` (each prototype's label value).
    settings
        The preset's own, as JSON values.
    class_names
        The names of those classes that have one.

    Examples
    --------
    >>> model = vqseg.segment(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image, "l2lvq").model
    >>> model.kind, model.classes, model.prototypes.shape[1]
    ('windows', (1, 2), 49)
    >>> model.save("speckle.vqseg")
    """

    preset: str
    classes: tuple[int, ...]
    channels: int
    arrays: Mapping[str, np.ndarray] = field(repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    class_names: Mapping[int, str] = field(default_factory=dict)
    kind: str = field(kw_only=True)
    features: tuple[str, ...] = field(kw_only=True, repr=False)

    @property
    def prototypes(self) -> np.ndarray:
        """The codebook: a row for each prototype, a column for each of ``features``."""
        return self.arrays["prototypes"]

    @property
    def prototype_classes(self) -> np.ndarray:
        """Each prototype's label value."""
        return self.arrays["prototype_classes"]

    def save(self, path: PathLike) -> None:
        """Write one file to ``path``, whole or not at all. The same model gives the same bytes."""
        header = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "preset": self.preset,
            "kind": self.kind,
            "features": list(self.features),
            "classes": [int(value) for value in self.classes],
            "class_names": {str(value): name for value, name in self.class_names.items()},
            "channels": self.channels,
            "settings": dict(self.settings),
        }
        with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header, indent=1))
            for name, array in self.arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read_model(path: PathLike) -> tuple[Model, int]:
    """Read a model as stored, with its format's version. ``load_model`` also checks it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the model's path.")
    try:
        members = _unpack(path)
        header = json.loads(members.pop("model.json", b"null"))
        arrays = {
            name.removesuffix(".npy"): _read_array(name, content)
            for name, content in members.items()
            if name.endswith(".npy")
        }
    except (
        zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError,
        SyntaxError, TokenError, TypeError, ValueError,
    ) as error:  # fmt: skip
        raise ModelError(error) from error  # what the three parsers raise on bad bytes
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ModelError("it has no model's header")
    if (version := _read_field(header, "version", int)) > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}; this vqseg reads up to {FORMAT_VERSION}. "
            "Upgrade vqseg."
        )
    unstated = {"kind": "", "features": []} if version == 1 else {}
    return _from_header(header | unstated, arrays), version


def _unpack(path: Path) -> dict[str, bytes]:
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(f"it is larger than {MAX_BYTES >> 20} MB")
    packed = path.read_bytes()
    if packed.count(b"PK\1\2") > _MAX_MEMBERS:  # before zipfile makes an object of each entry
        raise ModelError(f"it has more than {_MAX_MEMBERS} parts")
    members = {}
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise ModelError(f"it unpacks to more than {MAX_BYTES >> 20} MB")
        for entry in archive.infolist():
            # Only with these methods, and a size to read, does zipfile bound what it unpacks.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ModelError(f"{entry.filename} is compressed by an unusual method")
            with archive.open(entry) as member:
                members[entry.filename] = member.read(entry.file_size)
    if len(members.get("model.json", b"")) > _MAX_HEADER_BYTES:
        raise ModelError(f"its header is larger than {_MAX_HEADER_BYTES >> 20} MB")
    return members


def _read_array(name: str, content: bytes) -> np.ndarray:
    member = io.BytesIO(content)
    if np.lib.format.read_magic(member) != (1, 0):
        raise ModelError(f"{name} is not in NumPy's format 1.0")
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if dtype.kind not in "uif" or dtype.itemsize > 8:
        raise ModelError(f"{name} holds {dtype}; expected plain numbers")
    if math.prod(max(length, 1) for length in shape) * dtype.itemsize > len(content):
        raise ModelError(f"{name} claims more than it holds")
    member.seek(0)
    array = np.lib.format.read_array(member, allow_pickle=False)
    if not np.isfinite(array).all():
        raise ModelError(f"{name} is not finite")
    return array.astype(dtype.newbyteorder("="), copy=False)


def _from_header(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    if _is_deeper(header, _MAX_DEPTH):
        raise ModelError("its header is nested too deeply")
    names = _read_field(header, "class_names", dict, str)
    if not all(value.isdecimal() and len(value) <= 10 for value in names):
        raise ModelError("its class names are not those of label values")
    return Model(
        preset=_read_field(header, "preset", str),
        kind=_read_field(header, "kind", str),
        features=tuple(_read_field(header, "features", list, str)),
        classes=tuple(_read_field(header, "classes", list, int)),
        channels=_read_field(header, "channels", int),
        arrays=arrays,
        settings=_read_field(header, "settings", dict),
        class_names={int(value): name for value, name in names.items()},
    )


def _read_field(header: dict[str, Any], name: str, outer: type, inner: type | None = None) -> Any:
    """Return a header field, which must have the type ``outer`` and items of type ``inner``."""
    value = header.get(name)
    if type(value) is not outer or (inner and any(type(v) is not inner for v in _items(value))):
        raise ModelError(f"its header has no valid {name!r}")
    return value


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _is_deeper(value: Any, depth: int) -> bool:
    return depth < 0 or any(_is_deeper(item, depth - 1) for item in _items(value))


# Each kind of model validates its contents with the functions below. They raise ModelError.


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def require_array(
    model: Model,
    name: str,
    shape: Sequence[int | range],
    low: float = -LARGEST,
    high: float = LARGEST,
    *,
    whole: bool = False,
) -> np.ndarray:
    """Check an array's shape, type and range, and return it. A length may be a range."""
    require(name in model.arrays, f"it lacks the array {name!r}")
    array = model.arrays[name]
    fits = array.ndim == len(shape) and all(
        found in wanted if isinstance(wanted, range) else found == wanted
        for found, wanted in zip(array.shape, shape, strict=True)
    )
    require(fits, f"its array {name!r} has the shape {array.shape}; expected {tuple(shape)}")
    require(array.dtype.kind in ("ui" if whole else "f"), f"its array {name!r} holds {array.dtype}")
    is_within = not array.size or (low <= float(array.min()) and float(array.max()) <= high)
    require(is_within, f"its array {name!r} has values beyond {low:g} to {high:g}")
    return array


def require_number(
    value: Any, name: str, low: float = -LARGEST, high: float = LARGEST, *, whole: bool = False
) -> None:
    """Check the setting called ``name``. ``value`` is None if the model lacks it."""
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    kind = "whole number" if whole else "number"
    require(
        is_number and low <= value <= high,
        f"its setting {name!r} is not a {kind} from {low:g} to {high:g}",
    )


def require_features(model: Model, names: Sequence[str]) -> None:
    """Check that the model has exactly these features, in this order."""
    for place, (found, wanted) in enumerate(zip(model.features, names, strict=False), 1):
        require(found == wanted, f"its feature {place} is {found!r}; expected {wanted!r}")
    count = len(model.features)
    require(count == len(names), f"it has {count} features; expected {len(names)}")


def require_classes(model: Model, most: int) -> None:
    """Check that the model has up to ``most`` classes, and leaves 0 for unlabelled voxels."""
    count = len(model.classes)
    require(count <= most, f"it has {count} classes; expected at most {most}")
    require(0 not in model.classes, "one of its classes is 0")


def require_grbf(model: Model, prefix: str = "") -> None:
    """Check the arrays of ``GRBF.to_arrays`` against the model's features and classes."""
    features, name = len(model.features), f"{prefix}grbf_"
    count = len(require_array(model, f"{name}widths", [range(1, _MAX_PROTOTYPES + 1)], 1e-15))
    require_array(model, f"{name}centre", [features])
    require_array(model, f"{name}metric", [features, features])
    require_array(model, f"{name}centres", [count, features])
    require_array(model, f"{name}outputs", [len(model.classes), count])
    require_array(model, f"{name}gain", [], 0)
