"""Load a model of any release, and check it against what its kind declares."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from vqseg import presets
from vqseg.compat.models import upgrade_model
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.model import Model, ModelError, read_model, require, require_array, require_number
from vqseg.presets.declaration import Kind

_checked: WeakSet[Model] = WeakSet()  # so that a model is checked once, however often it is applied


def load_model(path: PathLike) -> Model:
    """Read a model file of this or an earlier release.

    The file holds numbers and names only. It cannot run code or point to another file, and one
    that is damaged or past a limit on its size raises ``InputError``.

    Parameters
    ----------
    path
        A file that ``Model.save`` or ``vqseg train`` wrote.

    Returns
    -------
    Model
        To give to ``segment`` or ``batch``.

    Examples
    --------
    >>> image = vqseg.phantoms.lesion_phantom(shape=(64, 64)).image
    >>> vqseg.segment(image, "l2lvq").model.save("speckle.vqseg")
    >>> model = load_model("speckle.vqseg")
    >>> model.preset, model.kind
    ('l2lvq', 'windows')
    """
    with _refusing(str(path)):
        model, version = read_model(path)
        model = upgrade_model(model) if version == 1 else model
        _check(model)
    return model


def as_model(source: Model | PathLike) -> Model:
    """Load a model from its file, or check one that is in memory."""
    if not isinstance(source, Model):
        return load_model(source)
    if source not in _checked:
        with _refusing("The model"):
            _check(source)
        _checked.add(source)
    return source


def kind_of(model: Model) -> Kind:
    """Look up what the preset declares about a checked model's kind."""
    return presets.abilities(model.preset).kinds[model.kind]


def _check(model: Model) -> None:
    require(model.preset in presets.NAMES, f"it is for the unknown preset {model.preset!r}")
    kinds = presets.abilities(model.preset).kinds
    require(
        model.kind in kinds,
        f"it is of the kind {model.kind!r}; this vqseg knows {', '.join(kinds)}",
    )
    classes, features = list(model.classes), model.features
    is_ascending = classes and classes == sorted(set(classes))
    require(is_ascending and classes[0] >= 0 and classes[-1] < 2**32, "its classes make no sense")
    require_number(model.channels, "channels", 1, 1 << 16, whole=True)
    require(features and all(isinstance(name, str) for name in features), "it names no features")
    count = len(require_array(model, "prototypes", [range(1, 1 << 16), len(features)]))
    values = require_array(model, "prototype_classes", [count], whole=True)
    require(set(values.tolist()) <= set(classes), "a prototype belongs to none of its classes")
    _check_validation(model.settings.get("cross_validation", {"dice": {}}))
    kinds[model.kind].check(model)


def _check_validation(validation: object) -> None:
    dice = validation.get("dice") if isinstance(validation, dict) else None
    require(isinstance(dice, dict), "its cross-validation has no scores")
    assert isinstance(dice, dict)
    for value, score in dice.items():
        require(value.isdecimal() and len(value) <= 10, "its cross-validation scores no class")
        require_number(score, "cross_validation", 0, 1)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(
            f"{name} is damaged or is not a vqseg model ({error}). "
            "Give one that 'vqseg train' or Model.save wrote."
        ) from error
