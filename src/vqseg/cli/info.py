"""vqseg info"""

import json
from pathlib import Path

import click

from vqseg.cli import common


@click.command()
@click.argument("file", type=Path)
@common.as_json
def info(file: Path, as_json: bool) -> None:
    """Show what vqseg reads from a file. No patient identifier is printed.

    FILE is a scan or labels, or a folder of DICOM files.
    """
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
