"""The vqseg command.

Subcommands import the library inside their functions, so that ``--help`` stays quick.
"""

import sys

import typer

from vqseg.cli.batch import batch
from vqseg.cli.demo import demo
from vqseg.cli.despeckle import despeckle
from vqseg.cli.evaluate import evaluate
from vqseg.cli.info import info
from vqseg.cli.label import label
from vqseg.cli.measure import measure
from vqseg.cli.phantom import phantom
from vqseg.cli.register import register
from vqseg.cli.reproduce import reproduce
from vqseg.cli.segment import segment
from vqseg.cli.train import train
from vqseg.errors import InputError

app = typer.Typer(
    help="Segment ultrasound and multispectral MRI with prototype networks. Research use only.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (
    demo, segment, train, batch, label, evaluate, measure, register, despeckle, phantom,
    reproduce, info,
):  # fmt: skip
    app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from vqseg.version import __version__

        print(f"vqseg {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends it with one message and status 2."""
    try:
        app(arguments, prog_name="vqseg")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
