"""The version of vqseg, and a fingerprint of the code and weights that are installed."""

from functools import cache
from pathlib import Path

__version__ = "0.3.0.dev0"

_PACKAGE = Path(__file__).parents[1]
_AFFECT_RESULTS = {".py", ".vqseg", ".npz", ".gz", ".tsv"}


@cache
def build_version(package: Path = _PACKAGE) -> str:
    """Return the version with a digest of the code and the weights, as in 0.3.0+1f0c2a9be4d7.

    Two installations from git can share a version and differ in their results. Stored results
    carry this, so that they are made again whenever anything that made them has changed.
    """
    import hashlib  # here, as every command imports this module

    digest = hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.suffix in _AFFECT_RESULTS:
            digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"
