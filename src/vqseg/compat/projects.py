"""Upgrade the JSON documents of projects and worklists that earlier releases wrote.

| Document | Format | Release | Lacks |
| --- | --- | --- | --- |
| Project | 1 | 0.1.0 | Labels, a box, and the mark for no object |
| Project | 2 | 0.2.0 | Typed prompts but one box; an explicit background |
| Worklist | 1 | 0.2.0 | An explicit background |

Their clicks and lassos were painted into the strokes, and stay there.
"""

from pathlib import Path
from typing import Any

Document = dict[str, Any]

_OUTLINE_MODEL = Path(__file__).with_name("outline_v1.vqseg")


def upgrade_project(document: Document) -> tuple[Document, Path | None, bool]:
    """Convert a project of format 1 or 2 to format 3.

    Returns
    -------
    document
        In format 3.
    model
        For an outline of format 1, which holds no labels: the model that gave them.
    infer_background
        Whether the release inferred the background from the strokes, as it did without a box. The
        document's own is then only the fallback.
    """
    is_first = document["version"] == 1
    document = {"box": None, "no_object": False, "labels": None} | document
    box, labels = document.pop("box"), document["labels"]
    is_outlined = document["preset"] == "ultrasound"
    is_painted = document["mode"] == "paint" and bool(document["strokes"]["runs"])

    if box:  # in a volume of one slice, it left that axis out
        low, high = list(box["bounds"][:2]), list(box["bounds"][2:])
        if len(shape := document["strokes"]["shape"]) == 3:
            low.insert(shape.index(1), 0)
            high.insert(shape.index(1), 1)
        box = {"kind": "boxes", "class": box["class"], "frame": 0, "indices": low + high}
    document |= {
        "version": 3,
        "background": _find_background(document, box and box["class"]),
        "prompts": [box] if box else [],
        "labels": labels and labels | {"notes": [], "checks": {}, "maps": []},
    }
    needs_model = is_first and is_outlined and is_painted and "model" not in document["sources"]
    return document, _OUTLINE_MODEL if needs_model else None, is_outlined and is_painted and not box


def upgrade_worklist(document: Document) -> Document:
    """Convert a worklist of format 1 to format 2."""
    return document | {"version": 2, "background": _find_background(document, None)}


def _find_background(document: Document, boxed: int | None) -> int | None:
    """Find the class named "background" or, if it was renamed, the class 1 that it began as."""
    names = {int(value): entry["name"] for value, entry in document["classes"].items()}
    named = [value for value, name in names.items() if name.casefold() == "background"]
    if named:
        return named[0]
    has_background = document["preset"] in ("ultrasound", "l2lvq")
    return 1 if has_background and 1 in names and boxed != 1 else None
