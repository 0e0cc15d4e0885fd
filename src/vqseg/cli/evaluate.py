"""vqseg evaluate"""

import json
from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common

MOST_COLUMNS = 20  # with more labels, only the pairs that occur are listed


def evaluate(
    labels: Annotated[Path, typer.Argument(metavar="LABELS")],
    truth: Annotated[Path, typer.Argument(metavar="TRUTH")],
    match: Annotated[
        bool | None,
        typer.Option(
            "--match/--by-value",
            help="Pair classes by overlap, or by value. By default: by value, unless the two "
            "files use different values.",
        ),
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Score labels against a truth."""
    from vqseg.io.tables import as_text
    from vqseg.pipeline.evaluate import compare

    evaluation = compare(labels, truth, match)
    common.print_notes(evaluation.notes)
    if as_json:
        print(json.dumps(evaluation.to_dict(), indent=2))
        return
    table = evaluation.contingency
    if len(table.labels) <= MOST_COLUMNS:
        counts = [
            {"truth": value} | {f"as {v}": n for v, n in zip(table.labels, row, strict=True)}
            for value, row in zip(table.truth, table.counts.tolist(), strict=True)
        ]
    else:
        counts = [dict(zip(("truth", "as", "voxels"), c, strict=True)) for c in table.cells()]
    print(as_text(evaluation.rows()))
    print(f"\nMean Dice {evaluation.mean_dice:.4f}\n\nVoxels\n{as_text(counts)}")
