"""vqseg info"""

import json
from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common


def info(
    file: Annotated[Path, typer.Argument(help="A scan or labels, or a folder of DICOM files.")],
    as_json: common.Json = False,
) -> None:
    """Show what vqseg reads from a file. No patient identifier is printed."""
    import vqseg
    from vqseg.io.summary import summarise

    facts = summarise(vqseg.read_image(file))
    if as_json:
        print(json.dumps(facts))
        return
    notes = facts.pop("notes")
    facts["spacing_mm"] = facts["spacing_mm"] or "uncalibrated: sizes are in pixels"
    for key, value in facts.items():
        if value not in (None, []) and key != "affine":
            print(f"{key:<17}{_text(value, ' × ' if key in ('shape', 'spacing_mm') else ', ')}")
    common.print_notes(notes)


def _text(value: object, separator: str) -> str:
    if isinstance(value, list):
        return separator.join(_text(part, separator) for part in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
