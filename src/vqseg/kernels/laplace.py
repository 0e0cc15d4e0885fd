"""Laplace's equation on a weighted lattice, by conjugate gradients with Jacobi's preconditioner."""

import numpy as np

from vqseg.kernels.compiler import kernel


@kernel
def relax(
    weights: np.ndarray,
    strides: np.ndarray,
    free: np.ndarray,
    potential: np.ndarray,
    tolerance: float,
    iterations: int,
) -> None:
    """Make the flat ``potential`` harmonic where ``free``, in place.

    ``weights[axis, i]`` joins voxel i to i + ``strides[axis]``; strides descend. The solver stops
    once the preconditioned residual has fallen to ``tolerance`` times its first norm.
    """
    count, pad = len(potential), strides[0]
    # Zeros at both ends let every voxel read all its neighbours.
    links = np.zeros((len(strides), pad + count), np.float32)
    padded = np.zeros(count + 2 * pad, np.float32)
    direction = padded[pad : pad + count]
    work = np.zeros((3, count), np.float32)
    inverse, residual, flow = work[0], work[1], work[2]
    for axis in range(len(strides)):
        for i in range(count):
            links[axis, pad + i] = weights[axis, i]
            inverse[i] += weights[axis, i] + links[axis, pad + i - strides[axis]]
    for i in range(count):
        inverse[i] = 1 / inverse[i] if free[i] else 0
        direction[i] = potential[i]

    energy = goal = np.float32(0)
    for iteration in range(iterations + 1):
        curvature = np.float32(0)
        for axis in range(len(strides)):
            back = pad - strides[axis]
            ahead, behind = padded[pad + strides[axis] :], padded[back:]
            to_ahead, to_behind = links[axis, pad:], links[axis, back:]
            kept = np.float32(axis > 0)
            for i in range(count):
                here = direction[i]
                net = to_ahead[i] * (here - ahead[i]) + to_behind[i] * (here - behind[i])
                flow[i] = kept * flow[i] + net
                curvature += here * net
        # The first round only finds the starting potential's residual.
        length = energy / curvature if iteration else np.float32(1)
        move = length if iteration else np.float32(0)
        previous, energy = energy, np.float32(0)
        for i in range(count):
            potential[i] += move * direction[i]
            residual[i] -= length * flow[i]
            energy += residual[i] * residual[i] * inverse[i]
        if iteration == 0:
            goal = np.float32(energy * tolerance**2)
        if energy <= goal:
            return
        turn = energy / previous if iteration else np.float32(0)
        for i in range(count):
            direction[i] = residual[i] * inverse[i] + turn * direction[i]
