"""The cases of a study, from a folder of scans."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.io.channels import contrast_in
from vqseg.io.datasets.cases import Case, name_key
from vqseg.io.datasets.columns import DRAWN, ROLES, SUSPECT, words_in
from vqseg.io.formats import DICOM, find_format, has_extension, is_image_file

_COMPANION = re.compile(rf"(?:(.*)[_\-. ])?({'|'.join(ROLES)})", re.IGNORECASE)
_QUALIFIER = re.compile(r"[_\-. ](brain|ground)$", re.IGNORECASE)  # a_brain_mask, a_ground_truth
_NEAR_CONTRAST = re.compile(r"(?<![a-z0-9])(t[12](?!\d)|flair)", re.IGNORECASE)
_UNREAD = (".gif", ".webp", ".pgm", ".jp2", ".npz", ".h5", ".mnc", ".roi")
_UNUSED = "Image files in the case's folder that name no contrast or role were not used."

_SPARE = (
    "NAME_scribbles was the prompt. To use a click or a ring beside it instead, list the cases in "
    "a table."
)

Companions = dict[str, dict[str, Any]]  # a scan's name -> field of Case -> value


def read_case_folder(folder: Path, *, skip: Path | None) -> list[Case]:
    """A case for each scan in ``folder``, and one for each of its subfolders but ``skip``.

    ``NAME_mask``, ``NAME_scribbles`` and ``NAME_labels`` go with the scan ``NAME``.
    """
    folder = folder.absolute()
    scans, companions = _split(folder)
    _refuse_drawings(scans)
    cases = [Case(_stem(path), (path,), **companions.pop(_stem(path), {})) for path in scans]
    _refuse_strays(companions)
    for path in _subfolders(folder):
        is_output = skip and skip.resolve().is_relative_to(path.resolve())
        if not is_output and (case := _subfolder_case(path)):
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


def _subfolder_case(folder: Path) -> Case | None:
    """Its only scan; or its files named after contrasts; or the folder, as a DICOM series."""
    scans, companions = _split(folder)
    if scans and folder.name.casefold() in DRAWN:
        raise _unclear(folder)
    if not scans and not _subfolders(folder):
        _refuse_strays(companions)
        return None
    files: dict[str, Any] = {}
    own_words = {word for path in (folder, *scans) for word in words_in(path.name)}
    notes = tuple({note for group in companions.values() for note in group.pop("notes", ())})
    for name, group in companions.items():
        if "mask" in group and SUSPECT.intersection(words_in(name)) - own_words - {"roi"}:
            group["labels"] = _only(group.get("labels"), group.pop("mask"), "labels")  # lesion_mask
        files |= {role: _only(files.get(role), path, role) for role, path in group.items()}
    is_series = len(scans) > 1 and all(find_format(path) is DICOM for path in scans)
    images = [] if is_series else scans if len(scans) == 1 else _channels(scans)
    notes += (_UNUSED,) if 0 < len(images) < len(scans) else ()
    return Case(folder.name, tuple(images or [folder]), notes=notes, **files)


def _channels(scans: Sequence[Path]) -> list[Path]:
    """Those named after a contrast. A map that was made from a scan often is, too."""
    channels: dict[str, Path] = {}
    for path, words in _distinctive_words(scans).items():
        contrast = contrast_in(path.name)
        if words & (SUSPECT if contrast else DRAWN):
            raise _unclear(path)
        if contrast:
            channels[contrast] = _only(channels.get(contrast), path, f"channel {contrast}")
        elif _NEAR_CONTRAST.search(path.name):
            raise InputError(
                f"{path} may be a channel, but does not name exactly one contrast that vqseg "
                "knows. Move it, or list the cases in a table."
            )
    return list(channels.values())


def _split(folder: Path) -> tuple[list[Path], Companions]:
    """The scans, and the other image files by their scan's name and their role."""
    files = [path for path in _visible(folder) if is_image_file(path) or _is_unread_map(path)]
    stems = {"", *map(_stem, files)}
    scribbled = {m[1] or "" for m in map(_COMPANION.fullmatch, stems) if m and _is_scribbles(m[2])}
    scans, companions = [], Companions()
    for path in files:
        found = _COMPANION.fullmatch(_stem(path))
        if found and (found[2].lower() in DRAWN or (found[1] or "") in stems):
            name, role = found[1] or "", ROLES[found[2].lower()]
            name = name if name in stems else _QUALIFIER.sub("", name)
        elif has_extension(path, ".seg.nrrd"):
            name, role = _stem(path), "labels"
        else:
            scans.append(path)
            continue
        group = companions.setdefault(name, {})
        if found and role == "scribbles" and name in scribbled and not _is_scribbles(found[2]):
            group["notes"] = (_SPARE,)
        else:
            group[role] = _only(group.get(role), path, role)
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
            raise _unclear(path)


def _refuse_strays(companions: Companions) -> None:
    for group in companions.values():
        raise InputError(
            f"{next(iter(group.values()))} goes with no scan in its folder; expected names such "
            "as a.png and a_mask.png, or a subfolder for each case. Move it, or list the cases in "
            "a table."
        )


def _distinctive_words(scans: Sequence[Path]) -> dict[Path, set[str]]:
    """Each name's words, but for those that all names have."""
    words = {path: set(words_in(_stem(path))) for path in scans}
    shared = set.intersection(*words.values()) if words else set()
    return {path: each - shared for path, each in words.items()}


def _only(first: Path | None, path: Path, role: str) -> Path:
    if first:
        raise InputError(
            f"{first} and {path} would both be a case's {role}. Move one, or list the cases in a "
            "table."
        )
    return path


def _unclear(path: Path) -> InputError:
    return InputError(
        f"{path} looks like labels or a mask, but its name does not say which, or of what scan. "
        "Beside the scan NAME, call it NAME_labels, NAME_mask or NAME_scribbles; or move it; or "
        "list the cases in a table."
    )


def _subfolders(folder: Path) -> list[Path]:
    """But for those that hold a worklist, or the results of a batch run."""
    return [
        path
        for path in _visible(folder)
        if path.is_dir()
        and path.suffix != ".vqwork"
        and not all((path / name).is_file() for name in ("measurements.csv", "index.html"))
    ]


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _stem(path: Path) -> str:
    return re.sub(r"(\.seg)?\.[a-z]\w*?(\.gz)?$", "", path.name, flags=re.IGNORECASE)
