"""Rigid registration beside SimpleITK's Mattes mutual information: error and time."""

import time
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from harness import data_folder, duration, print_table
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

import vqseg
from vqseg.core.grid import FLIP_LPS

TRIALS = 3
DEGREES, MILLIMETRES = 12, 15  # at most, on each axis


def mattes(moving, fixed):
    """SimpleITK's usual recipe: three levels, sampled points, steps scaled by physical shift.

    Of the settings that we tried, these are the quickest to reach 0.03 mm on the first pair.
    """
    images = []
    for image in fixed, moving:
        affine = FLIP_LPS @ image.affine
        images.append(sitk.GetImageFromArray(image.array.T.astype(np.float32)))
        images[-1].SetSpacing(image.grid.spacing)
        images[-1].SetOrigin(affine[:3, 3].tolist())
        images[-1].SetDirection((affine[:3, :3] / image.grid.spacing).ravel().tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([0.1, 0.03, 0.01], seed=1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2, 0.001, 200, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    start = sitk.CenteredTransformInitializerFilter.MOMENTS
    transform = sitk.CenteredTransformInitializer(*images, sitk.Euler3DTransform(), start)
    method.SetInitialTransform(transform)
    method.Execute(*images)
    origin, *ends = (transform.TransformPoint(p) for p in np.eye(4, 3, -1).tolist())
    return FLIP_LPS @ from_matvec(np.subtract(ends, origin).T, origin) @ FLIP_LPS


METHODS = {"vqseg": vqseg.register, "SimpleITK": mattes}


def thick(image, thickness, first=0.0, last=1.0):
    """A share of the slices, with ``thickness`` of them averaged into one."""
    count = image.grid.shape[2] // thickness
    first, last = (thickness * int(share * count) for share in (first, last))
    values = image.array[..., first:last].reshape(*image.grid.shape[:2], -1, thickness).mean(-1)
    slices = from_matvec(np.diag([1.0, 1, thickness]), [0, 0, first + (thickness - 1) / 2])
    return vqseg.Image.from_array(np.asfortranarray(values), affine=image.affine @ slices)


def trials(method, moving, fixed, is_aligned):
    """Mean millimetres over the head, and seconds of the clock and of CPU, for random motions.

    If the pair is not known to be aligned, the error is against the method's answer without one.
    """
    points = apply_affine(fixed.affine, np.argwhere(fixed.array > fixed.array.mean())[::100])
    centre, rng = points.mean(axis=0), np.random.default_rng(0)
    before = np.eye(4) if is_aligned else method(moving, fixed)
    for _ in range(TRIALS):
        turn = Rotation.from_euler("xyz", rng.uniform(-DEGREES, DEGREES, 3), degrees=True)
        shift = centre - turn.apply(centre) + rng.uniform(-MILLIMETRES, MILLIMETRES, 3)
        true = from_matvec(turn.as_matrix(), shift)
        moved = replace(moving, grid=replace(moving.grid, affine=true @ moving.affine))
        clock, cpu = time.perf_counter(), time.process_time()
        found = method(moved, fixed)
        seconds = time.perf_counter() - clock, time.process_time() - cpu
        misses = apply_affine(found, points) - apply_affine(true @ before, points)
        yield np.linalg.norm(misses, axis=1).mean(), *seconds


def main():
    if not (data := data_folder()):
        return

    def read(folder, *names):
        return [vqseg.read_image(data / folder / f"{name}.nii.gz") for name in names]

    t1, t2, pd = read("brain/sim-noise9", "t1", "t2", "pd")
    pairs = {
        "T2 to T1, 1 mm": (*read("brain/sim-noise3", "t2", "t1"), True),
        "PD to T1, 1 mm, noisy": (pd, t1, True),
        "T2 in 5 mm slices": (thick(t2, 5), t1, True),
        "T2 in a 54 mm slab of 3 mm slices": (thick(t2, 3, 0.5, 0.8), t1, True),
        "Real FLAIR to T1, 3 mm slices": (*read("heads/ms-visits/visit1", "flair", "t1"), False),
    }
    rows = []
    for name, pair in pairs.items():
        for label, method in METHODS.items():
            errors, clock, cpu = np.array(list(trials(method, *pair))).T
            times = (duration(np.median(each)) for each in (clock, cpu))
            rows.append([name, label, f"{np.median(errors):.2f}", f"{errors.max():.2f}", *times])
    header = ["Scans", "Method", "Median error (mm)", "Worst", "Time", "CPU time"]
    print_table(f"Motions of up to {DEGREES}° and {MILLIMETRES} mm on each axis", header, rows)
