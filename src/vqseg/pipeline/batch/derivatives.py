"""A study's results as BIDS derivatives."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import atomic_write
from vqseg.core.image import Labels
from vqseg.core.result import Result
from vqseg.core.version import build_version
from vqseg.io.datasets.bids import DESCRIPTION, BidsCase
from vqseg.io.display import colour_of
from vqseg.pipeline.batch.layout import STUDY_FILES, Files, Place

BIDS_VERSION = "1.10.0"
SOURCE = "raw"  # what the sidecars call the data set that was read

# BIDS's own abbreviation and number for a tissue. Its numbers are not vqseg's.
_STANDARD = {"grey matter": ("GM", 1), "white matter": ("WM", 2), "csf": ("CSF", 3)}
_IGNORED = (*STUDY_FILES, "edited-*", "earlier-*", "outdated-*")
_RESULT = re.compile(r"_(dseg|probseg|mask|record|thumbnail)\.")


@dataclass(frozen=True, kw_only=True)
class BidsPlace(Place):
    """A session's anat folder, which its scans share. What BIDS has no name for is hidden."""

    case: BidsCase

    @property
    def record(self) -> Path:
        return self.folder / f".{self.case.name}_record.json"

    @property
    def thumbnail(self) -> Path:
        return self.folder / f".{self.case.name}_thumbnail.jpg"

    def files(self, result: Result, mask: Labels | None, extension: str) -> Files:
        files: Files = {}
        sources = [f"bids:{SOURCE}:{source}" for source in self.case.sources]

        def add(ending: str, item: Any, description: str, **fields: str) -> None:
            stem = f"{self.case.name}_{ending}"
            sidecar = {"Description": description, "Sources": sources, **fields}
            files[stem + extension] = item
            files[f"{stem}.json"] = _json(sidecar | {"SpatialReference": sources[0]})

        def add_labels(ending: str, item: Labels, values: Iterable[int], description: str) -> None:
            add(ending, item, description)
            files[f"{self.case.name}_{ending}.tsv"] = _table_of_names(item, values)

        labels = result.labels
        # By BIDS's inheritance, this sidecar also applies to the structures.
        add_labels("dseg", labels, result.classes, "Labels, as named in the matching TSV file.")
        is_mixed = "fractions" in result.maps
        shares = result.map("fractions") if is_mixed else result.probabilities
        what = "The share of each voxel that is" if is_mixed else "The probability of"
        for channel, (value, label) in enumerate(_labels(result).items()):
            stack = np.stack([frame[channel : channel + 1].clip(0, 1) for frame in shares.stack])
            name = labels.names.get(value, f"class {value}")
            add(f"label-{label}_probseg", replace(shares, stack=stack), f"{what} {name}.")
        if mask is not None and not ("mask" in result.maps and _same(mask, result.map("mask"))):
            add("desc-object_mask", mask, "The object.", Type="ROI")
        for output in result.outputs:
            if output.bids:
                item, description = result.map(output.name), f"{output.description}."
                if output.kind == "labels":
                    add_labels(output.bids, item, item.names, description)
                elif output.kind == "mask":
                    kind = {"mask": "Brain", "lesions": "Lesion"}.get(output.name, "ROI")
                    add(output.bids, item, description, Type=kind)
                else:
                    add(output.bids, item, description)
        return files

    def may_write(self, name: str) -> bool:
        return bool(_RESULT.search(name))


def check_output(output: Path, root: Path) -> None:
    """Refuse a folder whose files belong to the data set at ``root``, or to any other."""
    place, source = Path(os.path.realpath(output)), Path(os.path.realpath(root))
    remedy = f"Give the results a folder of their own, such as {root / 'derivatives' / 'vqseg'}."
    if place.is_relative_to(source):
        below = place.relative_to(source).parts
        if not below or below[0].startswith("sub-"):
            raise InputError(f"{output} is part of the data set that is read. {remedy}")
    if os.path.lexists(output / DESCRIPTION) and _own_description(output) is None:
        raise InputError(f"{output} holds a data set that vqseg did not make. {remedy}")


def describe(output: Path, root: Path) -> None:
    """Make ``output`` a derivative of the data set at ``root``. What a user has added stays."""
    place, source = Path(os.path.realpath(output)), Path(os.path.realpath(root))
    is_inside = place.is_relative_to(source)
    link = "../" * len(place.relative_to(source).parts) if is_inside else source.as_uri()
    earlier = _own_description(output) or {}
    ours, *others = earlier.get("GeneratedBy", [{"Name": "vqseg"}])
    description = {
        "Name": "vqseg",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        **earlier,
        "GeneratedBy": [ours | {"Version": build_version()}, *others],
        "DatasetLinks": earlier.get("DatasetLinks", {}) | {SOURCE: link},
    }
    if description != earlier:
        with atomic_write(output / DESCRIPTION) as temporary:
            temporary.write_bytes(_json(description))
    ignore = output / ".bidsignore"
    lines = ignore.read_bytes().splitlines() if ignore.is_file() else []
    if lacking := [line for line in map(str.encode, _IGNORED) if line not in lines]:
        with atomic_write(ignore) as temporary:
            temporary.write_bytes(b"\n".join([*lines, *lacking, b""]))


def _own_description(output: Path) -> dict[str, Any] | None:
    try:
        description = json.loads((output / DESCRIPTION).read_bytes())
        return description if description["GeneratedBy"][0]["Name"] == "vqseg" else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _labels(result: Result) -> dict[int, str]:
    """For each class, a value of BIDS's entity "label": letters and digits, and no two alike."""
    labels: dict[int, str] = {}
    for value in result.classes:
        name = result.labels.names.get(value, "")
        standard = _STANDARD.get(name.casefold())
        label = standard[0] if standard else re.sub("[^A-Za-z0-9]", "", name)[:40]
        taken = {"", *map(str.casefold, labels.values())}
        while label.casefold() in taken:
            label = f"{label or 'class'}{value}"
        labels[value] = label
    return labels


def _table_of_names(labels: Labels, values: Iterable[int]) -> bytes:
    lines = ["index\tname\tabbreviation\tcolor\tmapping"]
    for value in sorted(values):
        name = " ".join(labels.names.get(value, "").split()) or f"class {value}"
        short, number = _STANDARD.get(name.casefold(), ("n/a", "n/a"))
        lines.append(f"{value}\t{name}\t{short}\t{colour_of(value, labels.colours)}\t{number}")
    return "\n".join([*lines, ""]).encode()


def _same(first: Labels, second: Labels) -> bool:
    return np.array_equal(first.array, second.array)


def _json(fields: dict[str, Any]) -> bytes:
    return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode()
