"""The maps that a segmentation can give beside its labels.

The command, the tables, the report, the viewer and a batch all loop over these descriptions. To
add a map, describe it here and put the function that computes it in a preset's ``Outcome.maps``.
This module imports no library, because the command's options are made from it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

Kind = Literal["mask", "labels", "fractions", "probability", "measurement", "image", "transform"]


@dataclass(frozen=True)
class Output:
    """The description of one map.

    Attributes
    ----------
    name
        Its name in ``Result.map``, in options and in file names.
    kind
        "mask" holds 0 and 1, and "labels" holds named values. "fractions" has a channel for each
        class. "probability", "measurement" and "image" hold real numbers. "transform" is no map
        of voxels, but the way into another space.
    description
        What it shows, as a phrase that can stand alone.
    bids
        The entities and suffix that end its name as a BIDS derivative. A batch writes only the
        maps that have these.
    request
        If it is slow to compute: the word for ``Result.request`` that adds it to tables, reports
        and batches.
    colour
        Of a mask in reports and the viewer, as "#rrggbb".
    contrast
        The channel that shows it best, in lower case.
    count
        The table's column for the number of a mask's connected components.
    unit
        Of a measurement.
    space
        The BIDS name of the template on whose grid it lies; None for the scan's own grid.
    option
        Whether ``vqseg segment`` has an option that writes it.

    Examples
    --------
    >>> result = vqseg.segment(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image, "l2lvq")
    >>> [(output.name, output.kind) for output in result.outputs]
    [('probabilities', 'fractions')]
    """

    name: str
    kind: Kind
    description: str
    bids: str | None = None
    request: str | None = None
    colour: str | None = None
    contrast: str | None = None
    count: str | None = None
    unit: str = ""
    space: str | None = None
    option: bool = True

    @property
    def is_labels(self) -> bool:
        """Whether the map is ``Labels``."""
        return self.kind in ("mask", "labels")


_in_mni = partial(Output, request="mni", space="MNI152NLin2009aSym")
_DESCRIBED = [
    Output("probabilities", "fractions", "Each class's probability"),
    Output("fractions", "fractions", "Each tissue's fraction of each voxel"),
    Output("corrected", "image", "The channels, registered and bias-corrected"),
    Output("prototypes", "image", "The number of each voxel's nearest prototype", option=False),
    Output("mask", "mask", "The brain", bids="desc-brain_mask", option=False),
    Output("intracranial", "mask", "The space inside the skull", bids="desc-intracranial_mask"),
    Output(
        "lesions",
        "mask",
        "White-matter lesions",
        bids="label-lesion_mask",
        colour="#ff3b30",
        contrast="flair",
        count="lesion_count",
    ),
    Output(
        "lesion_probability",
        "probability",
        "The probability of a white-matter lesion",
        bids="label-lesion_probseg",
    ),
    Output(
        "abnormal",
        "mask",
        "Tumour with its oedema, infarct or cavity",
        bids="desc-abnormal_mask",
        colour="#ff9f0a",
        contrast="flair",
    ),
    Output("structures", "labels", "Structures, numbered as in FreeSurfer", bids="seg-aseg_dseg"),
    Output(
        "parcels",
        "labels",
        "The cortex's 98 regions, numbered as by Neuromorphometrics",
        bids="seg-parcels_dseg",
        request="morphometry",
    ),
    Output(
        "thickness",
        "measurement",
        "Cortical thickness",
        bids="desc-cortex_thickness",
        request="morphometry",
        unit="mm",
    ),
    _in_mni("mni_image", "image", "The corrected channels in MNI space"),
    _in_mni("mni_fractions", "fractions", "Each class's fraction in MNI space", bids="probseg"),
    _in_mni(
        "mni_modulated",
        "fractions",
        "Each class's fraction in MNI space, times the Jacobian determinant",
        bids="desc-modulated_probseg",
    ),
    _in_mni(
        "mni_lesions",
        "mask",
        "White-matter lesions in MNI space",
        bids="label-lesion_mask",
        option=False,
    ),
    _in_mni(
        "mni_abnormal",
        "mask",
        "Abnormal tissue in MNI space",
        bids="desc-abnormal_mask",
        option=False,
    ),
    _in_mni(
        "mni_transform",
        "transform",
        "The warp that puts the scan in MNI space",
        bids="from-individual_to-MNI152NLin2009aSym_mode-image_xfm",
    ),
    _in_mni(
        "mni_inverse",
        "transform",
        "The warp that puts an MNI map on the scan",
        bids="from-MNI152NLin2009aSym_to-individual_mode-image_xfm",
    ),
]
OUTPUTS = {output.name: output for output in _DESCRIBED}
