"""Sphinx's settings for the site: python run.py docs"""

import re
from pathlib import Path

import vqseg

project, release = "vqseg", vqseg.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

root_doc = "docs/contents"
include_patterns = ["*.md", "benchmarks/*.md", "docs/**", "src/**/NOTICE.md"]
exclude_patterns = [".*", "build", "demo", "tests"]  # only to spare searching them
myst_heading_anchors = 3  # the same anchors as on GitHub

autodoc_default_options = {"members": True, "inherited-members": True, "member-order": "bysource"}
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = napoleon_use_rtype = False

html_theme = "furo"
html_copy_source = False
html_show_copyright = False


def number_references(app, what, name, item, options, lines):
    """Show references as plain text, because each docstring numbers its own from 1."""
    lines[:] = [re.sub(r"^\.\. \[(\d+)\]", r"\1.", line).replace("]_", "]") for line in lines]


def skip_foreign(app, what, name, item, skip, options):
    """Leave out the methods that a class inherits from Python or scikit-learn."""
    owner = getattr(item, "__objclass__", None) or getattr(item, "fget", item)
    return skip or not (getattr(owner, "__module__", None) or "").startswith("vqseg")


def write_front_page(app, error):
    Path(app.outdir, "index.html").write_text(
        '<meta http-equiv="refresh" content="0; README.html">'
    )


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign)
    app.connect("autodoc-process-docstring", number_references)
    app.connect("build-finished", write_front_page)
