"""The cases of a study, from a folder of scans."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import list_visible
from vqseg.io.channels import contrast_in
from vqseg.io.datasets.cases import Case, name_key
from vqseg.io.datasets.names import DRAWN, ROLES, SUSPECT, find_role, words_in
from vqseg.io.formats import DICOM, find_format, has_extension, is_image_file, strip_extension
from vqseg.io.inputs import as_labels

PAIRS_COMPARED = 8  # of masks and labels, to tell what the masks are

_COMPANION = re.compile(rf"(?:(.*)[_\-. ])?({'|'.join(ROLES)})", re.IGNORECASE)
_NEAR_CONTRAST = re.compile(r"(?<![a-z0-9])(t[12](?!\d)|flair)", re.IGNORECASE)
_UNREAD = (".gif", ".webp", ".pgm", ".jp2", ".npz", ".h5", ".mnc", ".roi")
_UNUSED = "Image files in the case's folder that name no contrast or role were not used."
_SPARE = (
    "NAME_scribbles was the prompt. To use a click or a ring beside it instead, list the cases in "
    "a table."
)
_AS_TRUTH = "NAME_mask was taken as the true outline. For a region to segment, use a table."
_AS_REGION = "NAME_mask was taken as the region to segment: nothing outside it is labelled."
_AS_PART = "NAME_labels is the truth. NAME_mask outlines part of it, and is no region to segment."

Companions = dict[str, dict[str, Any]]  # a scan's name -> field of Case -> value


def read_case_folder(folder: Path, *, skip: Path | None) -> list[Case]:
    """Make a case of each scan in ``folder``, and of each of its subfolders but ``skip``.

    ``NAME_mask``, ``NAME_scribbles`` and ``NAME_labels`` go with the scan ``NAME``.
    """
    folder = folder.absolute()
    scans, companions = _split_files(folder)
    _refuse_drawings(scans)
    cases = [Case(_stem(path), (path,), **companions.pop(_stem(path), {})) for path in scans]
    _refuse_strays(companions)
    for path in _list_subfolders(folder):
        is_output = skip and skip.resolve().is_relative_to(path.resolve())
        if not is_output and (case := _read_subfolder(path)):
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
    return cases


def masks_as_regions(cases: Sequence[Case]) -> list[Case]:
    """Keep the masks as regions, with a note on each NAME_mask that confines a scan NAME."""
    return [
        _add_note(case, _AS_REGION) if case.mask and case.mask.parent.name != case.name else case
        for case in cases
    ]


def masks_as_outlines(cases: Sequence[Case]) -> list[Case]:
    """Take the masks as labels: collections of objects call the outline its mask.

    Where cases have labels too, those are the truth. The masks are then regions, if they enclose
    the labelled objects with room to spare, and else only another form of the truth.
    """
    both = [case for case in cases if case.mask and case.labels]
    if not both:
        return [
            _add_note(replace(case, mask=None, labels=case.mask), _AS_TRUTH) if case.mask else case
            for case in cases
        ]
    votes = list(islice(_test_enclosures(both), PAIRS_COMPARED))
    if votes and all(votes):
        return [_add_note(case, _AS_REGION) if case.mask else case for case in cases]
    return [_add_note(replace(case, mask=None), _AS_PART) if case.mask else case for case in cases]


def _test_enclosures(cases: Sequence[Case]) -> Iterator[bool]:
    """Tell for each readable case with an object whether its mask is a region around that."""
    for case in cases:
        assert case.labels and case.mask
        with suppress(InputError):
            labels = as_labels(case.labels)
            inside, first = as_labels(case.mask, labels.grid).stack[0] != 0, labels.stack[0]
            objects = first != first.min()
            if size := np.count_nonzero(objects):
                yield bool(inside[objects].mean() >= 0.95 and np.count_nonzero(inside) >= 2 * size)


def _add_note(case: Case, note: str) -> Case:
    return replace(case, notes=(*case.notes, note))


def _read_subfolder(folder: Path) -> Case | None:
    """Take its only scan; or its files named after contrasts; or the folder, as a DICOM series."""
    scans, companions = _split_files(folder)
    if scans and folder.name.casefold() in DRAWN:
        raise _unclear_name_error(folder)
    if not scans and not _list_subfolders(folder):
        _refuse_strays(companions)
        return None
    files: dict[str, Any] = {}
    own_words = {word for path in (folder, *scans) for word in words_in(path.name)}
    notes = tuple({note for group in companions.values() for note in group.pop("notes", ())})
    for name, group in companions.items():
        if "mask" in group and SUSPECT.intersection(words_in(name)) - own_words - {"roi"}:
            outline = group.pop("mask")  # such as lesion_mask
            group["labels"] = _require_one(group.get("labels"), outline, "labels")
        files |= {role: _require_one(files.get(role), path, role) for role, path in group.items()}
    if len(scans) > 1 and all(find_format(path) is DICOM for path in scans):
        return Case(folder.name, (folder,), notes=notes, **files)
    images = scans if len(scans) == 1 else _find_channels(scans)
    if 0 < len(images) < len(scans):
        notes += (_UNUSED,)
    return Case(folder.name, tuple(images or [folder]), notes=notes, **files)


def _find_channels(scans: Sequence[Path]) -> list[Path]:
    """Keep the scans named after a contrast. A map that was made from a scan often is, too."""
    channels: dict[str, Path] = {}
    for path, words in _distinctive_words(scans).items():
        contrast = contrast_in(path.name)
        if words & (SUSPECT if contrast else DRAWN):
            raise _unclear_name_error(path)
        if contrast:
            channels[contrast] = _require_one(channels.get(contrast), path, f"channel {contrast}")
        elif _NEAR_CONTRAST.search(path.name):
            raise InputError(
                f"{path} may be a channel, but does not name exactly one contrast that vqseg "
                "knows. Move it, or list the cases in a table."
            )
    return list(channels.values())


def _split_files(folder: Path) -> tuple[list[Path], Companions]:
    """Find the scans, and the other image files by their scan's name and their role."""
    files = [path for path in list_visible(folder) if is_image_file(path) or _is_unread_map(path)]
    stems = {"", *map(_stem, files)}
    scribbled = {m[1] or "" for m in map(_COMPANION.fullmatch, stems) if m and _is_scribbles(m[2])}
    scans, companions = [], Companions()
    for path in files:
        found = _COMPANION.fullmatch(_stem(path))
        if found and (found[2].lower() in DRAWN or (found[1] or "") in stems):
            name, role = found[1] or "", ROLES[found[2].lower()]
            # The role may take more words than one, as in a_brain_mask or a_ground_truth.
            while name not in stems and find_role(f"{_last_word(name)}_{found[2]}") == role:
                name = name[: -len(_last_word(name)) - 1]
        elif has_extension(path, ".seg.nrrd"):
            name, role = _stem(path), "labels"
        else:
            scans.append(path)
            continue
        group = companions.setdefault(name, {})
        if found and role == "scribbles" and name in scribbled and not _is_scribbles(found[2]):
            group["notes"] = (_SPARE,)
        else:
            group[role] = _require_one(group.get(role), path, role)
    return scans, companions


def _is_scribbles(word: str) -> bool:
    """Whether it names the role itself, and so goes before a click or a ring."""
    return word.lower() in ("scribbles", "scribble", "strokes")


def _is_unread_map(path: Path) -> bool:
    """Whether it is a companion in a format that vqseg lacks. Reading it will say so."""
    return has_extension(path, *_UNREAD) and bool(_COMPANION.fullmatch(_stem(path)))


def _refuse_drawings(scans: Sequence[Path]) -> None:
    """Refuse names such as mask_a, and a_mask2 or a_tumor beside a."""
    stems = set(map(_stem, scans))
    for path, words in _distinctive_words(scans).items():
        stem = _stem(path)
        cuts = (found.start() for found in re.finditer(r"[\W_]", stem))
        rests = [stem[cut:] for cut in cuts if stem[:cut] in stems]
        is_named_after_scan = any(SUSPECT.intersection(words_in(rest)) for rest in rests)
        if is_named_after_scan or words & DRAWN & set(re.split(r"[\W_]+", stem.casefold())):
            raise _unclear_name_error(path)


def _refuse_strays(companions: Companions) -> None:
    strays = [path for own in companions.values() for key, path in own.items() if key != "notes"]
    if strays:
        raise InputError(
            f"{strays[0]} goes with no scan in its folder; expected names such as a.png and "
            "a_mask.png, or a subfolder for each case. Move it, or list the cases in a table."
        )


def _distinctive_words(scans: Sequence[Path]) -> dict[Path, set[str]]:
    """List each name's words, but for those that all names have."""
    words = {path: set(words_in(_stem(path))) for path in scans}
    shared = set.intersection(*words.values()) if words else set()
    return {path: own - shared for path, own in words.items()}


def _require_one(first: Path | None, path: Path, role: str) -> Path:
    if first:
        raise InputError(
            f"{first} and {path} would both be a case's {role}. Move one, or list the cases in a "
            "table."
        )
    return path


def _unclear_name_error(path: Path) -> InputError:
    return InputError(
        f"{path} looks like labels or a mask, but its name does not say which, or of what scan. "
        "Beside the scan NAME, call it NAME_labels, NAME_mask or NAME_scribbles; or move it; or "
        "list the cases in a table."
    )


def _list_subfolders(folder: Path) -> list[Path]:
    """List the subfolders, but for those that hold a worklist, or the results of a batch run."""
    return [
        path
        for path in list_visible(folder)
        if path.is_dir()
        and path.suffix != ".vqwork"
        and not all((path / name).is_file() for name in ("measurements.csv", "index.html"))
    ]


def _last_word(name: str) -> str:
    return re.split(r"[_\-. ]", name)[-1]


def _stem(path: Path) -> str:
    return strip_extension(path.name)
