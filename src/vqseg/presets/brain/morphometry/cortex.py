"""The cortex's regions and thickness, as maps and as figures."""

from functools import cached_property

import numpy as np

from vqseg.core.progress import announce
from vqseg.core.threads import one_blas_thread, parallel_map
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import dilate, erode
from vqseg.imaging.resample import index_mapping, resample_array
from vqseg.imaging.thickness import project_thickness
from vqseg.imaging.warp import apply_affine
from vqseg.presets.brain import GREY, WHITE
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.labeller import LESION
from vqseg.presets.brain.morphometry.borders import find_borders
from vqseg.presets.brain.morphometry.parcel_names import LOBES, PARCEL_NAMES
from vqseg.presets.brain.morphometry.parcellation import label_parcels
from vqseg.presets.brain.structure_names import CEREBRAL_WHITE, NUCLEI, PAIRED
from vqseg.presets.brain.volumetry import find_owners

_CORTEX, _WHITE = (3, 42), (2, 41)  # the cerebrum's, left and right
# What lies within the white surface: white matter, lateral ventricles and deep grey matter.
_BENEATH = [n for pair in PAIRED if pair[0] in (2, 4, 5, 28, *NUCLEI) for n in pair]
_REGIONS = {name: [number] for number, name in PARCEL_NAMES.items()} | LOBES
_VOXEL = 1.0  # mm, in which thickness is measured
_THINNEST = 0.5  # mm: less than this is partial volume at the cortex's edge
_SOME_GREY = 0.25  # of a voxel
_NEAR_ABNORMAL = 3.0  # mm
_POSSIBLY_WHITE = 0.02  # a posterior; bright voxels with less are vessels or fat
_LEAST_MEASURED = 30.0  # mm² of a region's area


class Cortex:
    """The cortex of a recognised brain. Arrays of voxels are flat, as the masker lists them."""

    def __init__(self, anatomy: Anatomy, structures: np.ndarray) -> None:
        assert anatomy.recognition
        self._anatomy, self._structures = anatomy, structures
        self._posteriors = anatomy.recognition.posteriors
        self._pose = anatomy.recognition.detection.pose
        self._owners = find_owners(GREY, structures, anatomy, self._posteriors)
        self._grey = anatomy.fractions[GREY] * np.isin(self._owners, _CORTEX)
        self._is_cortex = np.isin(structures, _CORTEX)
        self._voxel_volume = abs(np.linalg.det(anatomy.masker.grid.world_affine))

    def parcel_map(self) -> np.ndarray:
        return self._parcels * self._is_cortex

    def thickness_map(self) -> np.ndarray:
        return self._thickness[0] * self._is_cortex

    def measure_volumes(self) -> dict[str, float]:
        """Sum the grey fraction in each region and lobe. Together they make up the cortex."""
        sums = np.bincount(self._parcels, self._grey, 256) * self._voxel_volume / 1000
        return {f"{name}_ml": sums[numbers].sum() for name, numbers in _REGIONS.items()}

    def measure_thicknesses(self) -> dict[str, float]:
        """Average over the whole, each hemisphere, region and lobe, if any of it is left.

        The average is by area, midway through the cortex: a voxel's is its volume of grey matter
        over its thickness.
        """
        thickness, area = self._thickness
        sums, areas = (np.bincount(self._parcels, part, 256) for part in (thickness * area, area))
        every = list(PARCEL_NAMES)
        sides = {"Left-Cerebral-Cortex": every[1::2], "Right-Cerebral-Cortex": every[::2]}
        return {
            f"{name}_thickness_mm": sums[numbers].sum() / areas[numbers].sum()
            for name, numbers in ({"cortex": every} | sides | _REGIONS).items()
            if areas[numbers].sum() > _LEAST_MEASURED
        }

    @cached_property
    @one_blas_thread()
    def _parcels(self) -> np.ndarray:
        """The region of each voxel that holds any cortex."""
        announce("Dividing the cortex")
        masker, cells = self._anatomy.masker, self._posteriors.cells
        tissue = sample_tissue(self._anatomy, cells)
        to_cells = index_mapping(cells, masker.box_grid)
        parcels = np.zeros(len(self._grey), np.uint8)
        is_wanted = self._is_cortex | (self._grey > 0)

        def label_side(side: int) -> None:
            voxels = np.flatnonzero(is_wanted & (self._owners == _CORTEX[side]))
            indices = np.array(np.unravel_index(masker.indices[voxels], masker.mask.shape))
            points = apply_affine(to_cells, indices)
            parcels[voxels] = label_parcels(self._posteriors, tissue, self._pose, points, side)

        parallel_map(label_side, (0, 1))
        return parcels

    @cached_property
    @one_blas_thread()
    def _thickness(self) -> tuple[np.ndarray, np.ndarray]:
        """Each voxel's thickness and share of the area. Both are 0 next to abnormal tissue."""
        announce("Measuring the cortex")
        anatomy, masker = self._anatomy, self._anatomy.masker
        white, tissue = find_borders(anatomy, np.isin(self._structures, _WHITE))
        tissue *= np.isin(self._owners, _CORTEX)
        grey = np.maximum(tissue - white, 0)
        expected = masker.resample(
            self._posteriors.of([CEREBRAL_WHITE, *LESION]), self._posteriors.cells
        )
        white *= expected > _POSSIBLY_WHITE
        core = erode(masker.to_box(np.isin(self._structures, _BENEATH)), 1)
        cubes = Lattice.of(masker.box_grid).filling(_VOXEL)
        white, tissue = (
            resample_array(np.maximum(masker.to_box(part), core), masker.box_grid, cubes)
            for part in (white, tissue)
        )
        thickness = _VOXEL * masker.resample(project_thickness(white, tissue), cubes)
        is_measured = (self._is_cortex | (grey > _SOME_GREY)) & (thickness > _THINNEST)
        if anatomy.abnormal is not None and anatomy.abnormal.any():
            reach = np.ceil(_NEAR_ABNORMAL / masker.steps).astype(int)
            is_measured &= ~dilate(masker.to_box(anatomy.abnormal), reach)[masker.mask]
        area = self._voxel_volume * grey / np.maximum(thickness, _THINNEST)
        return thickness * is_measured, area * is_measured


def sample_tissue(anatomy: Anatomy, cells: Lattice) -> np.ndarray:
    """Average the tissues in each cell, with CSF as 0, grey matter as 1 and white matter as 2."""
    masker, fractions = anatomy.masker, anatomy.tissues.fractions
    values = masker.to_box(fractions[GREY] + 2 * fractions[WHITE])
    return resample_array(values, masker.box_grid, cells)
