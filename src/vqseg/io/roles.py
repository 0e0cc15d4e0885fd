"""What the words in the name of a column or a file say that it holds."""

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
# Words that may name something drawn, but do not say whether it is a region, strokes or a truth.
DOUBTFUL = {
    "annotation", "annotations", "aseg", "contour", "contours", "csf", "dseg", "gm", "lesion",
    "lesions", "manual", "outline", "outlines", "pred", "prediction", "probseg", "pve", "roi",
    "stroke", "structures", "tumor", "tumour", "wm", "wmh",
}  # fmt: skip
SUSPECT = ROLES.keys() | DOUBTFUL


def words_in(name: str) -> list[str]:
    """The runs of letters in ``name``, in lower case."""
    return re.findall(r"[^\W\d_]+", name.casefold())
