"""Chambolle and Pock's iteration for min Σ_k cost_k·u_k + price_k·|∇u_k|, with u in the simplex.

Arrays are flat, with a row for each class. Along axis a, cell i's next neighbour is
``i + strides[a]``, and their difference counts ``links[a, i]`` times; 0 cuts the link.
"""

import numpy as np

from vqseg.prototypes.kernels.compiler import kernel

_PRIMAL_STEP = 0.3


@kernel
def descend(
    costs: np.ndarray,
    prices: np.ndarray,
    links: np.ndarray,
    strides: np.ndarray,
    iterations: int,
    fractions: np.ndarray,
    flows: np.ndarray,
) -> None:
    """Improve ``fractions`` (u) and ``flows`` (the dual: classes × axes × cells) in place.

    No link may be above 1.
    """
    classes, cells = fractions.shape
    axes = len(strides)
    primal, dual = np.float32(_PRIMAL_STEP), np.float32(1 / (4 * axes * _PRIMAL_STEP))
    one, zero = np.float32(1), np.float32(0)
    moved, ahead = np.empty((classes, cells), np.float32), np.empty((classes, cells), np.float32)
    level = np.empty(cells, np.float32)
    total, count = np.empty(cells, np.float32), np.empty(cells, np.float32)
    for _ in range(iterations):
        for k in range(classes):
            for i in range(cells):
                moved[k, i] = fractions[k, i] - primal * costs[k, i]
            for a in range(axes):
                stride = np.uint64(strides[a])
                for i in range(cells):
                    moved[k, i] += primal * links[a, i] * flows[k, a, i]
                for i in range(np.uint64(cells - strides[a])):
                    moved[k, i + stride] -= primal * links[a, i] * flows[k, a, i]

        # Michelot's projection on the simplex: the level rises until the excess over it sums to 1.
        for i in range(cells):
            level[i] = -np.inf
        for _ in range(min(classes, 4)):
            for i in range(cells):
                total[i], count[i] = -one, zero
            for k in range(classes):
                for i in range(cells):
                    value = moved[k, i]
                    total[i] += value if value > level[i] else zero
                    count[i] += one if value > level[i] else zero
            for i in range(cells):
                level[i] = total[i] / count[i]

        for k in range(classes):
            for i in range(cells):
                excess = moved[k, i] - level[i]
                fraction = excess if excess > zero else zero
                ahead[k, i] = fraction + fraction - fractions[k, i]
                fractions[k, i] = fraction
                total[i] = zero
            for a in range(axes):
                stride = np.uint64(strides[a])
                for i in range(np.uint64(cells - strides[a])):
                    flow = flows[k, a, i] + dual * links[a, i] * (
                        ahead[k, i + stride] - ahead[k, i]
                    )
                    flows[k, a, i] = flow
                    total[i] += flow * flow
            price = prices[k]
            for i in range(cells):
                length = np.sqrt(total[i])
                total[i] = price / length if length > price else one
            for a in range(axes):
                for i in range(cells):
                    flows[k, a, i] *= total[i]
