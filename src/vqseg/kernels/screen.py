"""What the square cells of a scanner's screen look like."""

import numpy as np

from vqseg.kernels.compiler import kernel, read_only


def survey_cells(picture: np.ndarray, cell: int, black: float, dark: float) -> np.ndarray:
    """Four maps, with a value for each whole cell of ``cell``² pixels.

    They are the share of pixels above ``black``; the share at or below ``dark``; the mean step
    between neighbours, along the axis where it is least; and the largest such step.
    """
    out = np.empty((4, picture.shape[0] // cell, picture.shape[1] // cell), np.float32)
    pixels = read_only(np.ascontiguousarray(picture, np.float32))
    _survey(pixels, cell, np.float32(black), np.float32(dark), out)
    return out


@kernel
def _survey(
    pixels: np.ndarray, cell: int, black: np.float32, dark: np.float32, out: np.ndarray
) -> None:
    length = out.shape[2] * cell
    lit, dim = np.empty(length, np.float32), np.empty(length, np.float32)
    across, down = np.empty(length, np.float32), np.empty(length, np.float32)
    jump = np.empty(length, np.float32)
    one, zero = np.float32(1), np.float32(0)
    for row in range(out.shape[1]):
        for x in range(length):
            lit[x] = dim[x] = across[x] = down[x] = jump[x] = zero
        for y in range(row * cell, (row + 1) * cell):
            above = max(y - 1, row * cell)
            for x in range(length):
                lit[x] += one if pixels[y, x] > black else zero
                dim[x] += one if pixels[y, x] <= dark else zero
                step = abs(pixels[y, x] - pixels[above, x])
                down[x] += step
                jump[x] = step if step > jump[x] else jump[x]
            for x in range(length - 1):
                across[x] += abs(pixels[y, x + 1] - pixels[y, x])
        for column in range(out.shape[2]):
            first = np.uint64(column * cell)
            lit_sum = dim_sum = down_sum = across_sum = largest = zero
            for x in range(first, first + np.uint64(cell)):
                lit_sum += lit[x]
                dim_sum += dim[x]
                down_sum += down[x]
                across_sum += across[x] if x + np.uint64(1) < first + np.uint64(cell) else zero
                largest = jump[x] if jump[x] > largest else largest
            out[0, row, column] = lit_sum / np.float32(cell * cell)
            out[1, row, column] = dim_sum / np.float32(cell * cell)
            out[2, row, column] = min(across_sum, down_sum) / np.float32(cell * (cell - 1))
            out[3, row, column] = largest
