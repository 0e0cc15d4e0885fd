"""vqseg reproduce"""

from typing import Annotated

import typer

from vqseg.cli import common


def reproduce(
    output: common.Folder,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=2, help="How many phantoms to average over.")
    ] = 100,
    seed: common.Seed = 0,
) -> None:
    """Measure the source papers' results again, on one page."""
    from vqseg.io.tables import as_text
    from vqseg.reproduction import page
    from vqseg.reproduction.table import PAPER_FALSE_ALARMS, PRINTED

    path = output / "index.html"
    with common.showing_progress():
        table = page.reproduce(path, range(seed, seed + seeds))
    printed = {name: str(paper.detection) for name, paper in PRINTED.items()}
    rows = [
        {"method": name, "measured": str(row.at_paper), "printed": printed.get(name, "")}
        for name, row in table.items()
    ]
    print(f"Detection (%) at {PAPER_FALSE_ALARMS} % false alarms, over {seeds} phantoms")
    print(as_text(rows))
    print(f"Wrote {path}")
