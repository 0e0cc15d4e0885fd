"""A study's results as BIDS derivatives."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import write_bytes
from vqseg.core.image import Labels
from vqseg.core.outputs import OUTPUTS, Output
from vqseg.core.result import Result
from vqseg.core.version import build_version
from vqseg.io.datasets.bids import DESCRIPTION, BidsCase
from vqseg.io.display import colour_of
from vqseg.io.write import default_extension
from vqseg.pipeline.batch.study import STUDY_FILES

BIDS_VERSION = "1.10.0"
SOURCE = "raw"  # what the sidecars call the data set that was read

Files = dict[str, Any]  # name -> labels, an image or bytes

# BIDS's own abbreviation and number for a tissue. Its numbers are not vqseg's.
_STANDARD = {"grey matter": ("GM", 1), "white matter": ("WM", 2), "csf": ("CSF", 3)}
_SUFFIXES = ("dseg", "probseg", "mask")  # any other is not in the standard, and so is ignored
_MASK_TYPES = {"mask": "Brain", "lesions": "Lesion", "abnormal": "Lesion"}
_TISSUES = Output("labels", "labels", "Labels, as named in the TSV file", "seg-tissues_dseg")
_OBJECT = Output("object", "mask", "The object", "desc-object_mask")


@dataclass
class _Derivative:
    ending: str  # of its name, after the case's and the space
    item: Any
    output: Output


def name_derivatives(case: BidsCase, result: Result, mask: Labels | None) -> Files:
    """Name a case's results, and make their sidecars. The labels come first.

    At most one sidecar of a folder may apply to a file, and one applies to every file that has all
    its entities. So a map in a template's space has none of its own, but shares its original's.
    """
    # A user's class "Lesion" has the name of a map, which then stands for it.
    unique = {(d.output.space, d.ending.casefold()): d for d in _list_derivatives(result, mask)}
    derivatives = list(unique.values())
    sources = [f"bids:{SOURCE}:{source}" for source in case.sources]
    files: Files = {}
    for derivative in derivatives:
        output, item = derivative.output, derivative.item
        if output.kind == "transform":  # its name has both spaces
            files[f"{case.name}_{derivative.ending}.nii.gz"] = item
            continue
        space = output.space or case.space
        stem = "_".join(filter(None, [case.name, space and f"space-{space}", derivative.ending]))
        files[stem + default_extension(item)] = item
        if output.space:
            continue
        sentences = [f"{output.description}."]
        if not case.space:
            sentences += _describe_warped(derivative, derivatives)
        sidecar: dict[str, Any] = {"Description": " ".join(sentences), "Sources": sources}
        if len(sentences) == 1:
            sidecar["SpatialReference"] = sources[0]
        if output.kind == "mask":
            sidecar["Type"] = _MASK_TYPES.get(output.name, "ROI")
        if output.unit:
            sidecar["Units"] = output.unit
        files[f"{stem}.json"] = _encode_json(sidecar)
        if output.kind == "labels":
            values = result.classes if output is _TISSUES else item.names
            files[f"{stem}.tsv"] = _tabulate_names(item, sorted(values))
    return files


def _describe_warped(original: _Derivative, derivatives: list[_Derivative]) -> Iterator[str]:
    """Yield a sentence for each map in a template's space that shares ``original``'s sidecar."""
    shared = set(original.ending.split("_"))
    for other in derivatives:
        own = set(other.ending.split("_"))
        if other.output.space and shared <= own:
            entities = sorted({f"space-{other.output.space}", *own} - shared)
            yield f"With {' and '.join(entities)}: {other.output.description}."


def _list_derivatives(result: Result, mask: Labels | None) -> Iterator[_Derivative]:
    """List the labels, each class's fraction or probability, and each output that BIDS names."""
    soft = OUTPUTS["fractions" if "fractions" in result.maps else "probabilities"]
    items = {_TISSUES: result.labels, replace(soft, bids="probseg"): result.map(soft.name)}
    items |= {output: result.map(output.name) for output in result.outputs if output.bids}
    brain = items.get(OUTPUTS["mask"])
    if mask and not (brain and np.array_equal(mask.array, brain.array)):
        items[_OBJECT] = mask
    for output, item in items.items():
        assert output.bids
        if output.kind != "fractions":
            yield _Derivative(output.bids, item, output)
            continue
        most = 1 if output.bids == "probseg" else None  # modulated fractions can be above 1
        for channel, (value, label) in enumerate(_abbreviate_classes(result).items()):
            stack = np.stack([frame[channel : channel + 1].clip(0, most) for frame in item.stack])
            name = result.labels.names.get(value, f"class {value}")
            named = replace(output, description=f"{output.description}: {name}")
            yield _Derivative(f"label-{label}_{output.bids}", replace(item, stack=stack), named)


def check_output(output: Path, root: Path) -> None:
    """Refuse a folder whose files belong to the data set at ``root``, or to any other."""
    place, source = Path(os.path.realpath(output)), Path(os.path.realpath(root))
    remedy = f"Give the results a folder of their own, such as {root / 'derivatives' / 'vqseg'}."
    if place.is_relative_to(source):
        below = place.relative_to(source).parts
        if not below or below[0].startswith("sub-"):
            raise InputError(f"{output} is part of the data set that is read. {remedy}")
    if os.path.lexists(output / DESCRIPTION) and _read_own_description(output) is None:
        raise InputError(f"{output} holds a data set that vqseg did not make. {remedy}")


def describe_dataset(output: Path, root: Path) -> None:
    """Make ``output`` a derivative of the data set at ``root``. What a user has added stays."""
    earlier = _read_own_description(output) or {}
    ours, *others = earlier.get("GeneratedBy", [{"Name": "vqseg"}])
    links = dict(earlier.get("DatasetLinks", {}))
    # Releases before 0.3 wrote the source's absolute path. Any other link is the user's own.
    if links.get(SOURCE, "").startswith("file:") and "+" not in ours.get("Version", ""):
        del links[SOURCE]
    if re.fullmatch(r"(\.\./)*|sourcedata/raw", links.get(SOURCE, "")):
        links[SOURCE] = _link_to_source(output, root)
    description = {
        "Name": "vqseg",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        **earlier,
        "GeneratedBy": [ours | {"Version": build_version()}, *others],
        "DatasetLinks": links,
    }
    if description != earlier:
        write_bytes(output / DESCRIPTION, _encode_json(description))

    suffixes = {known.bids.rpartition("_")[2] for known in OUTPUTS.values() if known.bids}
    patterns = [*STUDY_FILES, "edited-*", "earlier-*", "outdated-*"]
    patterns += [f"*_{suffix}.*" for suffix in sorted(suffixes.difference(_SUFFIXES))]
    ignore = output / ".bidsignore"
    lines = ignore.read_bytes().splitlines() if ignore.is_file() else []
    if lacking := [line for line in map(str.encode, patterns) if line not in lines]:
        write_bytes(ignore, b"\n".join([*lines, *lacking, b""]))


def _link_to_source(output: Path, root: Path) -> str:
    """Say where the source is, without naming any folder outside ``output``.

    A folder's name can be a patient's. So a source that lies elsewhere is given by its DOI, or else
    by the place where BIDS expects a copy or link.
    """
    place, source = Path(os.path.realpath(output)), Path(os.path.realpath(root))
    if place.is_relative_to(source):
        return "../" * len(place.relative_to(source).parts)
    if source.is_relative_to(place):
        return source.relative_to(place).as_posix()
    with suppress(OSError, ValueError, LookupError, TypeError):
        doi = json.loads((root / DESCRIPTION).read_bytes())["DatasetDOI"]
        if found := re.search(r"10\.\d{4,}/\S+", doi):
            return f"doi:{found[0]}"
    return "sourcedata/raw"


def _read_own_description(output: Path) -> dict[str, Any] | None:
    try:
        description = json.loads((output / DESCRIPTION).read_bytes())
        return description if description["GeneratedBy"][0]["Name"] == "vqseg" else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _abbreviate_classes(result: Result) -> dict[int, str]:
    """Give each class a value of BIDS's entity "label": letters and digits, and no two alike."""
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


def _tabulate_names(labels: Labels, values: list[int]) -> bytes:
    lines = ["index\tname\tabbreviation\tcolor\tmapping"]
    for value in values:
        name = " ".join(labels.names.get(value, "").split()) or f"class {value}"
        short, number = _STANDARD.get(name.casefold(), ("n/a", "n/a"))
        lines.append(f"{value}\t{name}\t{short}\t{colour_of(value, labels.colours)}\t{number}")
    return "\n".join([*lines, ""]).encode()


def _encode_json(fields: dict[str, Any]) -> bytes:
    return (json.dumps(fields, indent=2, ensure_ascii=False) + "\n").encode()
