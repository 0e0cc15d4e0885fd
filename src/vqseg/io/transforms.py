"""Read and write transforms, in the convention that the file's name implies.

vqseg's own transform is a 4×4 matrix in RAS millimetres, from a point of the fixed image to its
position in the moving image. ITK's points the same way, in LPS. FLIRT's points the other way, in
FSL's scaled voxel coordinates, so it means nothing without both images. A deformable transform
is a NIfTI file; see ``displacements``.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, atomic_write
from vqseg.core.grid import Grid
from vqseg.imaging.resample import Deformation
from vqseg.io.formats import explain_errors, has_extension
from vqseg.io.placement import ras_to_itk

if TYPE_CHECKING:
    from vqseg.imaging.warp import Warp

_FIELDS = (".nii", ".nii.gz")
_ITK_SIGNATURE = "#Insight Transform File V1.0"
_ITK_MATRICES = ("AffineTransform", "MatrixOffsetTransformBase", "Rigid3DTransform")
# FreeSurfer, MINC, AFNI and ITK's HDF5 would read a plain matrix under these names wrongly.
_OTHER_CONVENTIONS = (".lta", ".dat", ".xfm", ".1d", ".h5", ".hdf5", ".x5")
_MAX_BYTES = 1 << 20


def write_transform(
    transform: "np.ndarray | Warp",
    path: PathLike,
    fixed: Grid | None = None,
    moving: Grid | None = None,
) -> None:
    """Write a transform for FSL, for ITK, or as a plain matrix.

    Parameters
    ----------
    transform
        From the fixed image to the moving one, as ``register`` gives it: 4×4, or a ``Warp``.
    path
        ``.mat`` for FSL's FLIRT; ``.tfm`` for ITK, ANTs and 3D Slicer; ``.txt`` for the matrix.
        A ``Warp`` is written as ITK's displacement field, to ``.nii.gz`` or ``.nii``.
    fixed, moving
        The grids of the two images. A ``Warp`` knows them.

    Examples
    --------
    >>> grid = vqseg.Grid((8, 8, 8), np.eye(4))
    >>> write_transform(np.eye(4), "to_fixed.tfm", grid, grid)
    """
    path = Path(path)
    check_transform_name(path, is_warp=isinstance(transform, Deformation))
    if isinstance(transform, Deformation):
        from vqseg.io.displacements import write_warp

        return write_warp(transform, path)
    if fixed is None or moving is None:
        raise InputError("Give the grids of the fixed and the moving image, to write a matrix.")
    matrix = np.asarray(transform, float)
    if has_extension(path, ".tfm"):
        itk = ras_to_itk(moving) @ matrix @ np.linalg.inv(ras_to_itk(fixed))
        is_planar = fixed.ndim == moving.ndim == 2 and not fixed.oriented
        text = _format_itk(itk, 2 if is_planar else 3)
    else:
        if has_extension(path, ".mat"):
            matrix = _ras_to_fsl(fixed) @ np.linalg.inv(_ras_to_fsl(moving) @ matrix)
        text = "".join(f"{_format_numbers(row)}\n" for row in matrix)
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="ascii")


def read_transform(path: PathLike, fixed: Grid, moving: Grid) -> Any:
    """Read a transform from FSL, ITK, ANTs or vqseg.

    Parameters
    ----------
    path
        FLIRT's ``.mat``, ANTs' binary ``.mat``, ITK's text file, a plain matrix in ``.txt``, or
        ITK's displacement field in ``.nii.gz``.
    fixed, moving
        The grids of the two images that it relates: FLIRT's reference and input.

    Returns
    -------
    numpy.ndarray or Warp
        From the fixed image to the moving one, as ``resample`` takes it.

    Examples
    --------
    >>> grid = vqseg.Grid((8, 8, 8), np.eye(4))
    >>> vqseg.write_transform(np.eye(4), "to_fixed.mat", grid, grid)
    >>> np.allclose(read_transform("to_fixed.mat", grid, grid), np.eye(4))
    True
    """
    path = Path(path)
    is_warp = has_extension(path, *_FIELDS)
    check_transform_name(path, is_warp)
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is no file. Check the transform's path.")
    if is_warp:
        from vqseg.io.displacements import read_warp

        with explain_errors(path, "a deformable transform"):
            return read_warp(path, fixed, moving)
    with explain_errors(path, "a rigid or affine transform"):
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is too large for a matrix")
        content = path.read_bytes()
        if b"\0" in content or content.startswith(b"#Insight"):
            itk = _parse_itk_binary(path) if b"\0" in content else _parse_itk_text(content.decode())
            matrix = np.linalg.inv(ras_to_itk(moving)) @ itk @ ras_to_itk(fixed)
        else:
            matrix = np.loadtxt(path, encoding="utf-8-sig")
            if matrix.shape != (4, 4) or has_extension(path, ".tfm"):
                raise ValueError("it holds no transform in the convention of its extension")
            if has_extension(path, ".mat"):
                matrix = np.linalg.inv(matrix @ _ras_to_fsl(moving)) @ _ras_to_fsl(fixed)
        if not (np.allclose(matrix[3], [0, 0, 0, 1]) and 0 < abs(np.linalg.det(matrix)) < np.inf):
            raise ValueError("its matrix is not an invertible affine")
    return matrix


def check_transform_name(path: Path, is_warp: bool = False) -> None:
    """Refuse a name under which another program expects a convention that vqseg lacks."""
    if is_warp != has_extension(path, *_FIELDS):
        kind = "a deformable transform" if is_warp else "a matrix"
        names = ".nii.gz or .nii" if is_warp else ".mat, .tfm or .txt"
        raise InputError(f"{path} is no name for {kind}. Use {names}.")
    if has_extension(path, *_OTHER_CONVENTIONS):
        raise InputError(
            f"{path} is named for a transform format that vqseg does not read or write. Use .mat "
            "(FSL), .tfm (ITK, ANTs, 3D Slicer) or .txt (a matrix in RAS millimetres)."
        )


def _ras_to_fsl(grid: Grid) -> np.ndarray:
    """Map RAS to FSL's coordinates: indices times voxel sizes, in radiological order."""
    grid = grid.in_order("xyz")
    affine = grid.world_affine
    scale = np.diag([*np.linalg.norm(affine[:3, :3], axis=0), 1])
    if grid.oriented and np.linalg.det(affine) > 0:  # FSL reverses the first axis
        scale[0] = [-scale[0, 0], 0, 0, scale[0, 0] * (grid.shape[0] - 1)]
    return scale @ np.linalg.inv(affine)


def _format_numbers(numbers: np.ndarray) -> str:
    return " ".join(f"{number:.12g}" for number in numbers)


def _format_itk(matrix: np.ndarray, ndim: int) -> str:
    parameters = np.concatenate([matrix[:ndim, :ndim].ravel(), matrix[:ndim, 3]])
    return (
        f"{_ITK_SIGNATURE}\n#Transform 0\nTransform: AffineTransform_double_{ndim}_{ndim}\n"
        f"Parameters: {_format_numbers(parameters)}\n"
        f"FixedParameters: {_format_numbers(np.zeros(ndim))}\n"
    )


def _parse_itk_text(text: str) -> np.ndarray:
    kinds = [kind for kind in re.findall(r"^Transform: *(\S+)", text, re.M) if "Compos" not in kind]
    if len(kinds) != 1:
        raise InputError(f"It holds {len(kinds)} transforms; expected one. Combine them first.")
    fields = dict(re.findall(r"^(\w*Parameters):(.*)", text, re.M))
    parameters, fixed = (fields[key].split() for key in ("Parameters", "FixedParameters"))
    return _make_itk_matrix(kinds[0], np.array(parameters, float), np.array(fixed, float))


def _parse_itk_binary(path: Path) -> np.ndarray:
    """Parse ITK's MATLAB file, whose two variables are named "fixed" and after the transform."""
    from scipy.io import loadmat

    variables = loadmat(path)
    fixed = variables.pop("fixed")
    ((kind, parameters),) = variables.items()
    return _make_itk_matrix(kind, parameters.ravel().astype(float), fixed.ravel().astype(float))


def _make_itk_matrix(kind: str, parameters: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Build the 4×4 of an ITK transform, whose fixed parameters start with its centre."""
    from scipy.spatial.transform import Rotation

    name, ndim = kind.split("_")[0], int(kind[-1])
    if name in _ITK_MATRICES:
        linear = parameters[:-ndim].reshape(ndim, ndim)
    elif name == "Euler3DTransform":  # a fourth fixed parameter chooses the order of rotations
        order = "ZYX" if fixed[3:].any() else "ZXY"
        linear = Rotation.from_euler(order, [parameters["XYZ".index(a)] for a in order]).as_matrix()
    elif name == "VersorRigid3DTransform":
        versor = parameters[:3]
        linear = Rotation.from_quat([*versor, np.sqrt(max(1 - versor @ versor, 0))]).as_matrix()
    else:
        raise InputError(f"It holds ITK's {name}, which is not read. Save it as an affine.")
    matrix, centre = np.eye(4), fixed[:ndim]
    matrix[:ndim, :ndim] = linear
    matrix[:ndim, 3] = parameters[-ndim:] + centre - linear @ centre
    return matrix
