"""From a study's cases to scans: what training and batch runs share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.image import Image
from vqseg.io.datasets.bids import is_dataset, read_dataset
from vqseg.io.datasets.cases import Case, name_key, read_case_table
from vqseg.io.datasets.folders import masks_as_outlines, masks_as_regions
from vqseg.io.datasets.layouts import choose_own_labels, read_study_file, read_study_folder
from vqseg.io.formats import ANNOTATIONS, has_extension
from vqseg.io.inputs import as_image
from vqseg.pipeline.segment import Scan, choose_preset

Cases = PathLike | Sequence[Case]
Spacing = float | Sequence[float] | None
HEADERS_TRIED = 5
MEMORY_PER_INPUT_BYTE = 40  # a generous guess, for compressed integers that become float features


def as_cases(cases: Cases, preset: str | None, output: Path | None = None) -> list[Case]:
    """Read a table, annotation file, folder or BIDS data set. ``output`` is never a case."""
    if isinstance(cases, Sequence) and not isinstance(cases, str):
        if not cases or len({name_key(case.name) for case in cases}) < len(cases):
            raise InputError("Expected one or more cases, each with a name of its own.")
        return list(cases)
    if not Path(cases).is_dir():
        if has_extension(Path(cases), *ANNOTATIONS):
            return read_study_file(Path(cases))
        return list(map(choose_own_labels, read_case_table(cases)))
    if is_dataset(Path(cases)):
        return list(read_dataset(Path(cases)).cases)
    listed = read_study_folder(Path(cases), skip=output)
    return masks_as_outlines(listed) if _finds_objects(preset, listed) else masks_as_regions(listed)


def read_channels(case: Case) -> Image:
    """Read the case's image, with the names that the study gives its channels."""
    image = as_image(case.images)
    is_named = len(case.channel_names) == image.channels
    return replace(image, channel_names=case.channel_names) if is_named else image


def open_scan(case: Case, spacing: Spacing) -> Scan:
    """Read the case's channels and mask. ``spacing`` serves if the case has none of its own."""
    image = read_channels(case)
    return Scan(image, case.mask, case_spacing(case, image, spacing))


def case_spacing(case: Case, image: Image, default: Spacing) -> Spacing:
    """Choose the spacing that replaces that of the case's ``image``, if any."""
    grid = image.grid.squeezed()
    if case.spacing or not case.pixel_size:
        return case.spacing or default
    if grid.ndim == 3 and len(case.pixel_size) < 3:  # it says nothing of the slices
        if grid.spacing is None and default is None:
            raise InputError(
                f"The table gives the pixel size {list(case.pixel_size)} mm, but {image.name} is a "
                "volume with no spacing. Give a size for each of its three axes."
            )
        return default
    if grid.spacing is None:
        return case.pixel_size
    if not np.allclose(grid.with_spacing(case.pixel_size).steps, grid.spacing, rtol=0.05):
        raise InputError(
            f"The table gives the pixel size {list(case.pixel_size)} mm, but {image.name} is on "
            f"the grid {grid}. To overrule the file, call the column 'spacing'."
        )
    return default


def stated_contrasts(case: Case, image: Image, preset: str | None) -> list[str] | None:
    """Give the case's contrasts, if the preset takes any and each file is one volume."""
    is_one_each = image.frames == 1 and image.channels == len(case.images)
    is_wanted = preset is not None and presets.abilities(preset).takes_contrasts
    return case.contrasts if is_wanted and is_one_each else None


def memory_guess(cases: Sequence[Case]) -> int:
    """Guess the bytes that the largest case may need."""
    return MEMORY_PER_INPUT_BYTE * max((case.input_bytes() for case in cases), default=0)


def _finds_objects(preset: str | None, cases: Sequence[Case]) -> bool:
    """Whether the preset does, or else the one that the first header of a masked case implies."""
    for case in [case for case in cases if case.mask][:HEADERS_TRIED]:
        with suppress(InputError):
            preset = preset or choose_preset(None, None, as_image(case.images))
    return preset is not None and presets.abilities(preset).finds_objects
