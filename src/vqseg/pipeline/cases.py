"""From a study's cases to scans: what training and batch runs share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vqseg.atomic import PathLike
from vqseg.errors import InputError
from vqseg.io.case_folder import read_case_folder
from vqseg.io.cases import Case, name_key, read_case_table
from vqseg.io.inputs import as_image
from vqseg.pipeline.segment import Scan

Cases = PathLike | Sequence[Case]
Spacing = float | Sequence[float] | None
MEMORY_PER_INPUT_BYTE = 40  # a generous guess, for compressed integers that become float features


def as_cases(cases: Cases, preset: str | None, output: Path | None = None) -> list[Case]:
    """Read a table or a folder; ``output`` is no case, should it lie inside."""
    if isinstance(cases, Sequence) and not isinstance(cases, str):
        if not cases or len({name_key(case.name) for case in cases}) < len(cases):
            raise InputError("Expected one or more cases, each with a name of its own.")
        return list(cases)
    if Path(cases).is_dir():
        is_speckle = preset in ("ultrasound", "l2lvq")
        return read_case_folder(Path(cases), masks_are_labels=is_speckle, skip=output)
    return read_case_table(cases)


def open_scan(case: Case, spacing: Spacing) -> Scan:
    image = as_image(case.images)
    if len(case.channel_names) == image.channels:
        image = replace(image, channel_names=case.channel_names)
    return Scan(image, case.mask, spacing)


def memory_guess(cases: Sequence[Case]) -> int:
    """Bytes that the largest case may need."""
    return MEMORY_PER_INPUT_BYTE * max((case.input_bytes() for case in cases), default=0)
