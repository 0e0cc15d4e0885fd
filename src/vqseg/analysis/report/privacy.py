"""Keep file names, which often hold a patient's name or number, off pages and tables."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from vqseg.io.formats import split_series
from vqseg.io.read import stored_files

_ANY_FILE = re.compile(r"[/\\]|\w\.[^\W\d]\w+")


def anonymise(messages: Sequence[str], inputs: Iterable[Path], withheld: str) -> list[str]:
    """Put "[file]" in the messages for each input, by any ending of its path.

    A message that seems to name any other file is replaced by ``withheld``.
    """
    if not messages:
        return []
    paths = {p for given in inputs for p in (given, split_series(given)[0], *stored_files(given))}
    paths |= {folder for path in paths for folder in path.parents if folder.parent in paths}
    endings = (Path(*path.parts[start:]) for path in paths for start in range(len(path.parts)))
    names = {"[file]", *map(str, endings)}
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    known = re.compile(rf"(?<!\w)({longest_first})(?!\w)")
    blanked = (known.sub("[file]", message) for message in messages)
    return [withheld if _ANY_FILE.search(message) else message for message in blanked]


def shorten_paths(message: str, *folders: Path | None) -> str:
    """Start a message's paths below ``folders``, as those above a study can name a person."""
    forms = {form for path in folders if path for form in (str(path), os.path.realpath(path))}
    for form in sorted(forms, key=len, reverse=True):
        message = message.replace(form + os.sep, "")
    return message
