"""Checks of the arguments that the theory's functions share."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError


def check_positive(name: str, value: Any, most: float = np.inf) -> None:
    if not (isinstance(value, Real) and np.isfinite(float(value)) and 0 < float(value) <= most):
        limit = f" and at most {most:g}" if most < np.inf else ""
        raise InputError(f"Found {name}={value!r}; expected a number above 0{limit}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"Found {name}={value!r}; expected a whole number, {least} or more.")


def checked_times(times: ArrayLike) -> np.ndarray:
    times = np.asarray(times, float)
    if not np.all(np.isfinite(times) & (times >= 0)):
        raise InputError("Found a negative or infinite time; expected numbers of samples.")
    return times


def checked_like(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """``values`` as finite floats of this shape. They may come flat."""
    values = np.asarray(values, float)
    if values.shape != shape and (values.ndim > 1 or values.size != np.prod(shape)):
        raise InputError(f"{name} has the shape {values.shape}; expected {shape}.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity; expected finite numbers.")
    return values.reshape(shape)


def check_cells(masses: np.ndarray) -> None:
    empty = np.flatnonzero(masses <= 0)
    if len(empty):
        raise InputError(
            f"The cell of prototype {empty[0]} (counting from 0) is empty: it never wins, so eq. 6"
            " gives it no place. Ask for fewer prototypes, or start each among the data."
        )
