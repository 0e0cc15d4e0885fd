"""The cases of a study, from a folder of scans."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqseg.errors import InputError
from vqseg.io.cases import ROLES, Case, name_key
from vqseg.io.channels import contrast_in
from vqseg.io.formats import DICOM, find_format, is_image_file

COMPANIONS = ROLES | {"truth": "labels"}
COMPANION = re.compile(rf"(?:(.*)[_\-. ])?({'|'.join(COMPANIONS)})", re.IGNORECASE)


def read_case_folder(folder: Path, *, masks_are_labels: bool, skip: Path | None) -> list[Case]:
    """A case for each scan in ``folder``, and one for each of its subfolders but ``skip``.

    ``NAME_mask``, ``NAME_scribbles`` and ``NAME_labels`` go with the scan ``NAME``. Ultrasound
    collections call the drawn outline its mask: for them, ``masks_are_labels``.
    """
    folder = folder.absolute()
    scans, companions = _split(folder)
    cases = [Case(_stem(path), (path,), **companions.pop(_stem(path), {})) for path in scans]
    if companions:
        stray = next(iter(next(iter(companions.values())).values()))
        raise InputError(
            f"{stray} goes with no scan in its folder; expected names such as a.png and "
            "a_mask.png, or a subfolder for each case. Move it, or list the cases in a table."
        )
    for path in _visible(folder):
        is_case = path.is_dir() and not (skip and skip.resolve().is_relative_to(path.resolve()))
        if is_case and (case := _subfolder_case(path)):
            cases.append(case)
    if not cases:
        raise InputError(f"{folder} holds no scans. Give a folder of scans or a table of cases.")
    seen: dict[str, Case] = {}
    for case in cases:
        if (first := seen.setdefault(name_key(case.name), case)) is not case:
            raise InputError(
                f"{first.images[0]} and {case.images[0]} would both be the case {case.name!r}. "
                "Rename one, or list the cases in a table."
            )
    return list(map(_with_mask_as_labels, cases)) if masks_are_labels else cases


def _with_mask_as_labels(case: Case) -> Case:
    if case.labels or not case.mask:
        return case
    note = "NAME_mask was taken as the true outline. For a region to segment, use a table."
    return replace(case, mask=None, labels=case.mask, notes=(note,))


def _subfolder_case(folder: Path) -> Case | None:
    """Its only scan; or its files named after contrasts; or the folder, as a DICOM series."""
    scans, companions = _split(folder)
    if not scans and not any(path.is_dir() for path in _visible(folder)):
        return None
    files = {role: path for group in companions.values() for role, path in group.items()}
    contrasts = [path for path in scans if contrast_in(path.name)]
    is_series = len(scans) > 1 and all(find_format(path) is DICOM for path in scans)
    images = [folder] if is_series else scans if len(scans) == 1 else contrasts or [folder]
    return Case(folder.name, tuple(images), **files)


def _split(folder: Path) -> tuple[list[Path], dict[str, dict[str, Any]]]:
    """The scans, and the other image files by their scan's name and their role."""
    scans, companions = [], dict[str, dict[str, Any]]()
    for path in filter(is_image_file, _visible(folder)):
        if not (found := COMPANION.fullmatch(_stem(path))):
            scans.append(path)
            continue
        role = COMPANIONS[found[2].lower()]
        if (first := companions.setdefault(found[1] or "", {}).setdefault(role, path)) != path:
            raise InputError(
                f"{first} and {path} would both be a case's {role}. List the cases in a table."
            )
    return scans, companions


def _visible(folder: Path) -> Iterable[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _stem(path: Path) -> str:
    return re.sub(r"(\.seg)?\.[a-z]\w*?(\.gz)?$", "", path.name, flags=re.IGNORECASE)
