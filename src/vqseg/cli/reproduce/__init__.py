"""vqseg reproduce"""

from pathlib import Path

import click

from vqseg.cli import common


@click.command()
@common.folder()
@common.count("--seeds", "How many phantoms to average over.", 2, default=100)
@common.seed
def reproduce(output: Path, seeds: int, seed: int) -> None:
    """Measure the source papers' results again, on one page."""
    from vqseg.cli.reproduce import page
    from vqseg.cli.reproduce.table import PAPER_FALSE_ALARMS, PRINTED
    from vqseg.io.tables import as_text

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
