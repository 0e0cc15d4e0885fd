"""What the words in a file's or a column's name say that it holds."""

import re

# Word -> the field of Case that it fills.
ROLES = {
    word: role
    for role, words in {
        "mask": "mask masks brainmask",
        "scribbles": "scribbles scribble strokes click clicks ring lasso prompt",
        "labels": "labels label labelmap truth groundtruth gt seg segmentation segmentations",
    }.items()
    for word in words.split()
}
# Words for what was drawn or computed on a scan. The others in ROLES may also name a scan.
DRAWN = ROLES.keys() - {"strokes", "click", "clicks", "ring", "lasso", "prompt"}
# Words that may name something drawn. A name that has one, but no clear role, is refused.
SUSPECT = ROLES.keys() | {
    "annotation", "annotations", "aseg", "contour", "contours", "csf", "dseg", "gm", "lesion",
    "lesions", "manual", "outline", "outlines", "pred", "prediction", "probseg", "pve", "roi",
    "stroke", "structures", "tumor", "tumour", "wm", "wmh",
}  # fmt: skip
_FILLERS = {
    "path", "paths", "file", "files", "filename", "filepath", "name", "image", "images", "img",
    "brain", "ground", "true",
}  # fmt: skip


def words_in(name: str) -> list[str]:
    """List the runs of letters in ``name``, in lower case."""
    return re.findall(r"[^\W\d_]+", name.casefold())


def find_role(name: str) -> str | None:
    """Find the one role that a column's name, or what follows a scan's name, stands for.

    Every word must name that role, but for fillers: "brain_mask" is a mask, and "lesion_mask" has
    no role.
    """
    spaced = re.sub("(?<=[a-z])(path|file|filename)$", r"_\1", name.casefold())  # MaskPath
    words = [w for w in re.split(r"[\W_]+", spaced) if w not in _FILLERS]
    roles = {ROLES.get(word) for word in words}
    return roles.pop() if len(roles) == 1 else None
