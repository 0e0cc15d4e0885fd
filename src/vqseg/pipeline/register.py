"""Find the transform between two scans, or from a brain to the template."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from vqseg.analysis.quality import warn_of_alarms
from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.core.threads import one_blas_thread
from vqseg.imaging.registration.linear import Registration, find_transform
from vqseg.imaging.registration.template import is_template, mni152
from vqseg.imaging.resample import require_one_space
from vqseg.io.inputs import ImageLike, as_image

if TYPE_CHECKING:
    from vqseg.imaging.warp import Warp
    from vqseg.presets.brain.morphometry.matching import Brain

Kind = Literal["rigid", "affine", "deformable"]

_SAME_OBJECT = 0.1  # nats: mutual information peaks so sharply only between scans of one object


@dataclass(frozen=True, eq=False)
class Found:
    """A transform, with its description for the command and its checks."""

    transform: "np.ndarray | Warp"
    description: str
    checks: dict[str, float] = field(default_factory=dict)


def register(moving: ImageLike, fixed: ImageLike, kind: Kind = "rigid") -> Any:
    """Find the transform under which one scan overlays another, in any contrasts.

    Slices may be thick, and either scan may be stripped or cover only part of the other. Two 2-D
    images move in their plane. Scans with no clear match raise ``InputError``.

    Parameters
    ----------
    moving, fixed
        Each an ``Image``, an array or a path. Of several channels or frames, the first counts.
        ``fixed`` may be "mni152", the template that comes with vqseg.
    kind
        "rigid" is for two scans of one person, and "affine" or "deformable" for any two. Human
        brains are then matched by their structures, without any tumour, infarct or cavity.

    Returns
    -------
    numpy.ndarray or Warp
        From a point of ``fixed`` to its place in ``moving``: 4×4 in RAS millimetres, or a ``Warp``
        if it is deformable. ``resample(moving, fixed.grid, transform)`` then overlays ``fixed``.

    Examples
    --------
    >>> from vqseg.phantoms.brain import brain_phantom
    >>> t1, t2 = brain_phantom().image.array[:2]
    >>> fixed = Image.from_array(t1, affine=np.diag([2, 2, 2, 1]))
    >>> moving = Image.from_array(t2[3:], affine=np.diag([2, 2, 2, 1]))
    >>> round(register(moving, fixed)[0, 3])
    -6
    """
    found = register_images(as_image(moving), read_fixed(fixed), kind)
    warn_of_alarms(found.checks, "this registration")
    return found.transform


def read_fixed(fixed: ImageLike) -> Image:
    return mni152() if isinstance(fixed, str) and fixed.lower() == "mni152" else as_image(fixed)


@one_blas_thread()
def register_images(moving: Image, fixed: Image, kind: Kind) -> Found:
    if kind not in get_args(Kind):
        raise InputError(f"Found the kind {kind!r}; expected one of {', '.join(get_args(Kind))}.")
    require_one_space(moving.grid, fixed.grid, moving.name)
    announce("Registering")
    if is_template(fixed):
        return _register_to_template(moving, kind)
    if kind == "rigid":
        return _register_rigidly(moving, fixed)
    images = _first_volume(moving), moving.grid, _first_volume(fixed), fixed.grid
    linear = find_transform(*images, is_rigid=False) if kind == "affine" else None
    if linear and linear.peak > _SAME_OBJECT:
        return Found(linear.transform, "scaled and sheared")
    if (moving_brain := _find_brain(moving)) and (fixed_brain := _find_brain(fixed)):
        return _register_brains(moving_brain, fixed_brain, kind)
    linear = linear or find_transform(*images, is_rigid=False)
    if not linear:
        raise InputError(
            f"Found no affine transform under which {_name_pair(moving, fixed)}. Check that they "
            "show the same anatomy, and that their headers have its orientation about right."
        )
    if kind == "affine":
        return Found(linear.transform, "scaled and sheared")
    from vqseg.imaging.registration.self_similarity import find_warp

    return Found(find_warp(*images, linear.transform), "deformed")


def _register_rigidly(moving: Image, fixed: Image) -> Found:
    found = find_transform(_first_volume(moving), moving.grid, _first_volume(fixed), fixed.grid)
    if found is None or (found.peak < _SAME_OBJECT and _are_two_people(moving, fixed, found)):
        raise InputError(
            f"Found no rigid motion under which {_name_pair(moving, fixed)}. Check that they show "
            "the same head, and that their headers have its orientation about right. Between "
            "people, use the kind 'affine' or 'deformable'."
        )
    return Found(found.transform, f"moved by {found}")


def _are_two_people(moving: Image, fixed: Image, found: Registration) -> bool:
    """Tell whether both show a brain, and the two are folded differently."""
    from vqseg.presets.brain.morphometry.matching import SAME_FOLDS, correlate_folds

    if (moving_brain := _find_brain(moving)) and (fixed_brain := _find_brain(fixed)):
        return correlate_folds(moving_brain, fixed_brain, found.transform) < SAME_FOLDS
    return False


def _register_to_template(moving: Image, kind: Kind) -> Found:
    from vqseg.presets.brain.morphometry.matching import describe_template

    if (brain := _find_brain(moving)) is None:
        raise InputError(
            f"Found no human brain in {moving.name} to register to the template. It must be a "
            "volume with most of one, and a header that says how it lies."
        )
    return _register_brains(brain, describe_template(), kind)


def _register_brains(moving: "Brain", fixed: "Brain", kind: Kind) -> Found:
    from vqseg.presets.brain.morphometry import matching

    if kind == "deformable":
        warp = matching.find_warp(moving, fixed)
        return Found(warp, "deformed", matching.check_fit(moving, fixed, warp))
    affine = matching.find_affine(moving, fixed)
    if kind == "affine":
        return Found(affine, "scaled and sheared")
    # The nearest rotation, about the template's origin at the anterior commissure.
    left, _, right = np.linalg.svd(affine[:3, :3])
    affine[:3, :3] = left @ right
    return Found(affine, "levelled")


def _find_brain(image: Image) -> "Brain | None":
    from vqseg.presets.brain.morphometry.matching import describe_brain
    from vqseg.presets.brain.recognition import recognise

    volume = np.nan_to_num(_first_volume(image), posinf=0, neginf=0)
    found = recognise(Image(volume[np.newaxis, np.newaxis], image.grid), [None])
    if found is None:
        return None
    return describe_brain(image.grid, found.detection, found.posteriors, found.abnormal)


def _first_volume(image: Image) -> np.ndarray:
    return image.grey() if image.colour else image.stack[0][0]


def _name_pair(moving: Image, fixed: Image) -> str:
    first = moving.name if moving.sources else "the moving image"
    return f"{first} matches {fixed.name if fixed.sources else 'the fixed image'}"
