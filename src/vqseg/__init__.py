"""Segment ultrasound and multispectral MRI with prototype networks."""

from importlib import import_module
from typing import Any

from vqseg.version import __version__ as __version__

# Public name -> its module. Each is imported on first use, so that the command starts quickly.
_PUBLIC = {
    "AnnealedVQ": "estimators.annealing",
    "GRBFClassifier": "estimators.grbf",
    "Grid": "grid",
    "Image": "image",
    "InputError": "errors",
    "L2LVQ": "estimators.lvq",
    "L2LVQClassifier": "estimators.lvq",
    "Labels": "image",
    "Model": "model",
    "Result": "result",
    "Session": "viewer.session",
    "assign": "pipeline.assign",
    "batch": "cohort.run",
    "despeckle": "pipeline.despeckle",
    "evaluate": "pipeline.evaluate",
    "load_model": "model",
    "measure": "pipeline.measure",
    "read_image": "io.read",
    "read_labels": "io.read",
    "segment": "pipeline.segment",
    "train": "pipeline.train",
    "write": "io.write",
    "write_codebook": "io.codebook",
    "write_report": "report.page",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name in ("phantoms", "theory"):
        return import_module(f"vqseg.{name}")
    if name not in _PUBLIC:
        raise AttributeError(f"module 'vqseg' has no attribute {name!r}")
    return getattr(import_module(f"vqseg.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
