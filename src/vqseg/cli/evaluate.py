"""vqseg evaluate"""

import json
from pathlib import Path

import click

from vqseg.cli import common

MAX_COLUMNS = 20  # with more labels, only the pairs that occur are listed


@click.command()
@click.argument("labels", type=Path)
@click.argument("truth", type=Path)
@click.option(
    "--match/--by-value",
    default=None,
    help="Pair classes by overlap, or by value. By default: by name; else by value, unless the "
    "two files use different values.",
)
@common.as_json
def evaluate(labels: Path, truth: Path, match: bool | None, as_json: bool) -> None:
    """Score labels against a truth."""
    from vqseg.analysis.evaluation import compare
    from vqseg.io.tables import as_text

    evaluation = compare(labels, truth, match)
    common.print_notes(evaluation.notes)
    if as_json:
        print(json.dumps(evaluation.to_dict(), indent=2))
        return
    table = evaluation.contingency
    if len(table.labels) <= MAX_COLUMNS:
        counts = [
            {"truth": value} | {f"as {v}": n for v, n in zip(table.labels, row, strict=True)}
            for value, row in zip(table.truth, table.counts.tolist(), strict=True)
        ]
    else:
        counts = [dict(zip(("truth", "as", "voxels"), c, strict=True)) for c in table.cells()]
    print(as_text(evaluation.rows()))
    print(f"\nMean Dice {evaluation.mean_dice:.4f}\n\nVoxels\n{as_text(counts)}")
