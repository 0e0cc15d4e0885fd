"""vqseg demo"""

from pathlib import Path

import click

from vqseg.cli import common


@click.command()
@common.folder(default="demo")
def demo(output: Path) -> None:
    """Show a raw head, a box and a study, on simulated scans."""
    from vqseg.cli.demo.run import PAGE, run_demo
    from vqseg.io.tables import as_text

    with common.showing_progress():
        scores = run_demo(output)
    print(f"{as_text(scores)}\n\nOpen {output / PAGE} to see the results and their commands.")
