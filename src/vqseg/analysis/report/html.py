"""Self-contained pages: the templates, and images to put in them."""

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from vqseg.core.files import PathLike, atomic_write
from vqseg.core.version import __version__
from vqseg.io.tables import readable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[2]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["readable"] = readable
    environment.globals["version"] = __version__
    return environment


def write_page(path: PathLike, template: str, **values: Any) -> None:
    """Fill ``template``, a path inside the package. Every value is escaped."""
    with atomic_write(path) as temporary:
        page = _environment().get_template(template).generate(values)
        with temporary.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(page)


def image_uri(content: bytes, kind: str) -> str:
    """Give an encoded image as the ``src`` of an ``img``."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def figure_uri(figure: "Figure") -> str:
    """Give a Matplotlib figure as the ``src`` of an ``img``."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return image_uri(content.getvalue(), "png")
