"""The cases of a study that other tools laid out: annotation files, nnU-Net, images and masks."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.core.files import list_visible
from vqseg.io import nnunet
from vqseg.io.annotations import COLLECTIONS, choose_image, find_annotation_format, read_drawings
from vqseg.io.channels import contrast_in
from vqseg.io.datasets.cases import Case, name_key
from vqseg.io.datasets.folders import read_case_folder
from vqseg.io.datasets.names import DRAWN, ROLES
from vqseg.io.formats import ANNOTATIONS, has_extension, is_image_file, strip_extension

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_LABEL_FOLDERS = (*DRAWN, "annotations", "rois", "ground_truth", "segmentationclass")
# Any other of those folders holds the true labels, as "masks" does in most collections.
_FOLDER_ROLES = {"scribbles": "scribbles", "scribble": "scribbles", "brainmask": "mask"}
_ROLE_SUFFIX = re.compile(rf"[-_. ]({'|'.join(ROLES)})$", re.IGNORECASE)
_NO_SHAPES = "The annotation file has no shape on this image, so it counts as unlabelled."

Found = dict[Path, dict[str, Any]]  # an image's path -> the fields of its Case


def read_study_folder(folder: Path, *, skip: Path | None) -> list[Case]:
    """Read a folder's cases, in whichever layout it has. The subfolder ``skip`` is no case."""
    folder = folder.absolute()
    if nnunet.read_description(folder):
        return _read_nnunet(folder / "imagesTr") + _read_nnunet(folder / "imagesTs", labelled=False)
    if folder.name in ("imagesTr", "imagesTs") and nnunet.read_description(folder.parent):
        return _read_nnunet(folder)
    images = _find_subfolder(folder, _IMAGE_FOLDERS)
    truths = _find_subfolder(folder, {*_LABEL_FOLDERS} - _FOLDER_ROLES.keys())
    drawn = [truths, *(_find_subfolder(folder, [name]) for name in _FOLDER_ROLES)]
    if images and (filled := [path for path in drawn if path and _list_images(path)]):
        return _pair_folders(images, filled)
    labelled = _match_annotations(_find_annotation_files(folder, skip), folder)
    parents = defaultdict(list)
    for image in labelled:
        if image.parent != folder:
            parents[image.parent].append(contrast_in(image.name))

    def is_one_scan(parent: Path) -> bool:
        """Tell whether a subfolder's annotated images are one, or the contrasts of one."""
        contrasts = parents[parent]
        is_one = len(contrasts) in (1, len(set(contrasts) - {None}))
        return is_one and parent.parent == folder and parent != images

    if all(map(is_one_scan, parents)):
        cases = read_case_folder(folder, skip=skip)
        return [_attach(case, labelled) for case in cases]
    others = (path for parent in parents for path in list_visible(parent) if is_image_file(path))
    unlabelled: Found = {
        path: {} for path in others if not _ROLE_SUFFIX.search(strip_extension(path.name))
    }
    return _make_cases(unlabelled | labelled, folder)


def read_study_file(path: Path) -> list[Case]:
    """Read the cases that an annotation file, or nnU-Net's ``dataset.json``, lists."""
    path = path.absolute()
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.name == nnunet.DESCRIPTION and nnunet.read_description(path.parent):
        return read_study_folder(path.parent, skip=None)
    root = path.parent.parent if path.parent.name.casefold() in _LABEL_FOLDERS else path.parent
    return _make_cases(_match_annotations([path], root), root)


def choose_own_labels(case: Case) -> Case:
    """Where a table names a COCO or CVAT file, choose the case's image in it."""
    chosen: dict[str, Any] = {}
    for role in "mask", "scribbles", "labels":
        path = getattr(case, role)
        if path and case.images and path.is_file() and find_annotation_format(path) in COLLECTIONS:
            chosen[role] = Path(f"{path}@{choose_image(path, case.images[0].as_posix())}")
    return replace(case, **chosen)


def _read_nnunet(images: Path, labelled: bool = True) -> list[Case]:
    """Read imagesTr or imagesTs. Each channel is a file, or lies on the Decathlon's fourth axis."""
    if not (labelled or images.is_dir()):
        return []
    description = nnunet.read_description(images.parent)
    assert description is not None
    channels = defaultdict(list)
    for path in _list_images(images):
        channels[re.sub(r"_\d{4}$", "", strip_extension(path.name))].append(path)
    folder = images.with_name(images.name.replace("images", "labels"))
    labels = {strip_extension(path.name): path for path in _list_images(folder) if labelled}
    if stray := labels.keys() - channels.keys():
        raise _no_image(labels[min(stray)], images)
    names = tuple(contrast_in(name) or name for name in description.channels)
    cases = []
    for name, files in channels.items():
        if len(files) == 1 and len(names) > 1 and strip_extension(files[0].name) == name:
            files = [Path(f"{files[0]}@channels")]
        elif len(files) == 1 and has_extension(files[0], ".png", ".bmp", ".tif"):
            names = ()  # grey or RGB
        elif len(files) != len(description.channels):
            raise InputError(
                f"{images} has {len(files)} file(s) of the case {name}, but {nnunet.DESCRIPTION} "
                f"lists {len(description.channels)} channel(s). Copy the data set again."
            )
        cases.append(Case(name, tuple(files), labels=labels.get(name), channel_names=names))
    if labelled and not cases:
        raise InputError(f"{images} holds no scans. Copy the data set again.")
    return cases


def _pair_folders(images: Path, folders: Sequence[Path]) -> list[Case]:
    """Pair each file in ``folders`` with the image, or DICOM folder, that has its name.

    A file such as NAME_scribbles may also lie beside its image.
    """

    def make_key(path: Path, folder: Path) -> Path:
        return path.relative_to(folder).with_name(strip_extension(path.name))

    def without_role(key: Path) -> Path:
        return key.with_name(_ROLE_SUFFIX.sub("", key.name) or key.name)

    scans = defaultdict(list)
    for path in _list_images(images):
        scans[make_key(path, images)].append(path)
    companions = [key for key in scans if key != without_role(key) and without_role(key) in scans]
    drawn = [(path, key, _find_role(key.name)) for key in companions for path in scans.pop(key)]
    for folder in folders:
        for path in _list_images(folder):
            role = _FOLDER_ROLES.get(folder.name.casefold(), "labels")
            key = make_key(path, folder)
            is_scribbles = key not in scans and _find_role(key.name) == "scribbles"
            drawn.append((path, key, "scribbles" if is_scribbles else role))
    found: Found = {}
    for path, key, role in drawn:
        keys = key, without_role(key)
        matches = scans.get(keys[0]) or scans.get(keys[1])
        matches = matches or [images / key for key in keys if (images / key).is_dir()][:1]
        if not matches:
            raise _no_image(path, images)
        if len(matches) > 1:
            raise InputError(
                f"{path} could go with {matches[0]} or {matches[1]}. Move one, or list the cases "
                "in a table."
            )
        _add_labels(found, matches[0], role, path)
    others = (path for paths in scans.values() for path in paths)
    unlabelled: Found = {path: {} for path in others if found.keys().isdisjoint(path.parents)}
    return _make_cases(unlabelled | found, images)


def _find_role(stem: str) -> str:
    """Name the field of ``Case`` that the last word of a file's name stands for; else labels."""
    suffix = _ROLE_SUFFIX.search(stem)
    return ROLES[suffix[1].lower()] if suffix else "labels"


def _find_annotation_files(folder: Path, skip: Path | None) -> list[Path]:
    """List one COCO or CVAT file, or else the files that each label one image."""
    has_scans = any(map(is_image_file, list_visible(folder)))
    collections, others = [], []
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        if not (has_extension(path, *ANNOTATIONS) and path.is_file()) or _is_hidden(path, folder):
            continue
        if skip and skip.resolve() == path.parent.resolve() != folder.resolve():
            continue
        is_near = path.parent == folder or path.parent.name.casefold() in _LABEL_FOLDERS
        if (kind := find_annotation_format(path)) in COLLECTIONS:
            if is_near or not has_scans:
                collections.append(path)
        elif kind:
            others.append(path)
    if len(collections) > 1:  # such as a training set and a test set, which must stay apart
        listing = "".join(f"\n  {path}" for path in collections)
        raise InputError(f"{folder} holds several annotation files. Give one of them:{listing}")
    return collections or others


def _match_annotations(files: Sequence[Path], root: Path) -> Found:
    """Find the image of each drawing. Returns the fields of its case, by the image's path."""
    found: Found = {}
    index = _index_images(root) if files else {}
    for file in files:
        is_collection = find_annotation_format(file) in COLLECTIONS
        role = "scribbles" if _find_role(file.stem) == "scribbles" else "labels"
        for name, drawing in read_drawings(file).items():
            if not is_collection:  # files get renamed, so their own name counts first
                image = _locate([file.stem, name, _ROLE_SUFFIX.sub("", name)], file, index)
                _add_labels(found, image, role, file)
            elif drawing.shapes:
                _add_labels(found, _locate([name], file, index), "labels", Path(f"{file}@{name}"))
            else:
                found.setdefault(_locate([name], file, index), {"notes": (_NO_SHAPES,)})
    return found


def _index_images(root: Path) -> dict[str, list[Path]]:
    """Index the images below ``root`` by their names, with and without the extension."""
    index = defaultdict(list)
    for path in _list_images(root):
        if not {part.casefold() for part in path.relative_to(root).parts[:-1]} & {*_LABEL_FOLDERS}:
            for name in {path.name, strip_extension(path.name)}:
                index[name].append(path)
    return index


def _locate(names: Sequence[str], file: Path, index: dict[str, list[Path]]) -> Path:
    """Find the image that an annotation file means. Its paths are often another computer's."""
    for name in map(Path, names):
        if name.name and is_image_file(direct := file.parent / name) and ".." not in name.parts:
            return direct
        candidates = index.get(name.name) or index.get(strip_extension(name.name)) or []
        if len(candidates) > 1:
            with_folder = [path for path in candidates if path.parent.name == name.parent.name]
            beside = [path for path in candidates if path.parent == file.parent]
            depth = min(len(path.parts) for path in candidates)
            candidates = with_folder or beside or [p for p in candidates if len(p.parts) == depth]
        if len(candidates) > 1:
            raise InputError(
                f"{file} labels {name}, which could be {candidates[0]} or {candidates[1]}. "
                "Move one, or list the cases in a table."
            )
        if candidates:
            return candidates[0]
    if not names[-1] and len(beside := [*filter(is_image_file, list_visible(file.parent))]) == 1:
        return beside[0]  # ImageJ's RoiSet.zip, in the folder of one case
    raise InputError(
        f"{file} labels the image {names[-1] or file.stem!r}, which is not in its folder or in one "
        "beside it. Check that the labels belong to these images, or list the cases in a table."
    )


def _add_labels(found: Found, image: Path, role: str, labels: Path) -> None:
    if (first := found.setdefault(image, {}).setdefault(role, labels)) != labels:
        raise InputError(
            f"{first} and {labels} would both be the {role} of {image}. Merge them, or list the "
            "cases in a table."
        )


def _attach(case: Case, labelled: Found) -> Case:
    """Fill in what the case lacks. A file such as NAME_labels goes before an annotation."""
    found: Found = {case.images[0]: {}}
    for image in case.images:
        for role, given in labelled.get(image, {}).items():
            _add_labels(found, case.images[0], role, given)
    fields = found[case.images[0]]
    if case.labels or case.mask or "labels" in fields:
        fields.pop("notes", None)
    return replace(case, **{key: value for key, value in fields.items() if not getattr(case, key)})


def _make_cases(found: Found, root: Path) -> list[Case]:
    """Name each case after its image, or after its whole path if that name is taken."""
    if not found:
        raise InputError(f"{root} holds no scans. Give a folder of scans or a table of cases.")
    counts = Counter(name_key(strip_extension(image.name)) for image in found)
    cases = []
    for image in sorted(found):
        name = strip_extension(image.name)
        if counts[name_key(name)] > 1:
            name = (image.relative_to(root) if image.is_relative_to(root) else image).as_posix()
        cases.append(Case(name, (image,), **found[image]))
    return cases


def _no_image(labels: Path, images: Path) -> InputError:
    return InputError(
        f"{labels} goes with no image in {images}; expected one of the same name. Move it, or "
        "list the cases in a table."
    )


def _find_subfolder(folder: Path, names: Collection[str]) -> Path | None:
    found = [
        path for path in list_visible(folder) if path.name.casefold() in names and path.is_dir()
    ]
    filled = [path for path in found if any(map(is_image_file, path.rglob("*")))]
    if len(filled) > 1:
        raise InputError(
            f"{filled[0]} and {filled[1]} would both have one role. Move one, or list the cases "
            "in a table."
        )
    return next(iter(filled), None)


def _list_images(folder: Path) -> list[Path]:
    """List the image files at any depth."""
    paths = (path for path in folder.rglob("*") if not _is_hidden(path, folder))
    return sorted(filter(is_image_file, paths))


def _is_hidden(path: Path, folder: Path) -> bool:
    """Tell whether a path below ``folder`` is hidden, or belongs to a worklist."""
    parts = path.relative_to(folder).parts
    return any(part.startswith(".") or part.endswith(".vqwork") for part in parts)
