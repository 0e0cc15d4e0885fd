"""Keep file names, which often hold a patient's name or number, off pages."""

import re
from collections.abc import Iterable
from pathlib import Path


def without_paths(text: str, paths: Iterable[Path]) -> str:
    """``text`` with each of ``paths``, and any file inside or name of one, replaced by "[file]"."""
    spellings = {form for path in paths for form in (str(path), str(path.absolute()), path.name)}
    if not (spellings := spellings - {"", "."}):
        return text
    any_path = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)({any_path})(?!\w)([/\\]\S*)?", "[file]", text)
