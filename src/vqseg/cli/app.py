"""The vqseg command.

Subcommands import the library inside their functions, so that ``--help`` stays quick.
"""

import gc
import io
import sys

import click

from vqseg.cli.batch import batch
from vqseg.cli.demo import demo
from vqseg.cli.despeckle import despeckle
from vqseg.cli.evaluate import evaluate
from vqseg.cli.info import info
from vqseg.cli.label import label
from vqseg.cli.measure import measure, ventricle
from vqseg.cli.phantom import phantom
from vqseg.cli.register import register
from vqseg.cli.reproduce import reproduce
from vqseg.cli.segment import segment
from vqseg.cli.train import train
from vqseg.core.errors import InputError
from vqseg.core.version import __version__


class _InOrderGiven(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


app = _InOrderGiven(
    help="Segment ultrasound and multispectral MRI with prototype networks. Research use only.",
    commands=[
        demo, segment, train, batch, label, evaluate, measure, ventricle, register, despeckle,
        phantom, reproduce, info,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)  # fmt: skip
click.version_option(__version__, message="vqseg %(version)s")(app)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends it with one message and status 2."""
    owns_process = arguments is None
    if owns_process:  # else the collector searches the same modules over and over as they load
        gc.set_threshold(700, 100)
    if owns_process and isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would write files in a code page. File names pass as the bytes that they are.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(arguments, prog_name="vqseg")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    finally:
        if owns_process:  # the process ends, and need not search its modules for garbage
            gc.freeze()
