"""What each preset can do, and which kinds of model it has.

Each preset's ``__init__`` declares its ``ABILITIES``. It loads no Numba, so it is cheap to import.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from vqseg.core.image import Image
from vqseg.core.model import Model


@dataclass(frozen=True)
class Kind:
    """One kind of model.

    Attributes
    ----------
    check
        Raises ``ModelError`` unless the model has all the features, arrays and settings that
        applying it reads, within limits that bound its time and memory.
    needs_prompt
        Whether it labels nothing without strokes or a box.
    assignable
        Whether its prototypes form a tree that a person can assign to classes.
    """

    check: Callable[[Model], None]
    needs_prompt: bool = False
    assignable: bool = False


@dataclass(frozen=True)
class Abilities:
    """All that other code may know about a preset.

    Attributes
    ----------
    kinds
        Its kinds of model, by name.
    modality
        It is the default for scans whose header gives this modality.
    own_classes
        The named classes that it finds with no strokes and no model.
    recognises
        Tells whether a scan shows the anatomy that has those classes.
    finds_objects
        Whether it sees objects on a background. A data set's "mask" is then an object's outline,
        and not the region to segment.
    labels_each_frame
        Whether each frame of a series gets labels of its own; if not, all give one label a voxel.
    prompts
        The kinds of prompt that it takes, as ``Prompts.kinds`` names them.
    takes_contrasts
        Whether the channels' MR contrasts can be named.
    registers_channels
        Whether later channels are registered to the first, and may cover only part of it.
    validates_itself
        Whether it provides ``contract.SelfValidating``, in place of cross-validation.
    """

    kinds: Mapping[str, Kind]
    modality: str | None = None
    own_classes: Mapping[int, str] = field(default_factory=dict)
    recognises: Callable[[Image], bool] = lambda image: False
    finds_objects: bool = False
    labels_each_frame: bool = False
    prompts: frozenset[str] = frozenset({"scribbles"})
    takes_contrasts: bool = False
    registers_channels: bool = False
    validates_itself: bool = False
