"""Input checks that the solvers and the estimators share. Each error names its cause."""

import numpy as np
from numpy.typing import ArrayLike


def check_vector(values: ArrayLike, name: str, length: int | None = None) -> np.ndarray:
    """Return a contiguous vector of finite floats. Dates and durations become days."""
    try:
        vector = np.asarray(values)
        if vector.dtype.kind == "c":
            raise TypeError("complex numbers have no order")
        if vector.dtype.kind in "Mm":
            origin = np.zeros((), vector.dtype)
            vector = (vector - origin) / np.timedelta64(1, "D")
        vector = vector.astype(np.float64, copy=False)
        if isinstance(values, np.ma.MaskedArray):
            vector = np.where(values.mask, np.nan, vector)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}.") from None
    if vector.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but its shape is {vector.shape}.")
    if length is not None and len(vector) != length:
        raise ValueError(f"{name} has {len(vector)} values where {length} are needed.")
    if not np.isfinite(vector).all():
        index = int(np.argmin(np.isfinite(vector)))
        cause = "NaN" if np.isnan(vector[index]) else "infinity"
        raise ValueError(f"{name} contains {cause} at position {index}.")
    return np.require(vector, requirements=["C", "W"])


def check_target(y: ArrayLike | None, length: int | None = None) -> np.ndarray:
    """Like `check_vector`, for a regressor's `y`. One column is accepted with a warning."""
    from sklearn.utils.validation import column_or_1d

    if y is None:
        raise ValueError("A regressor requires y to be passed, but the target y is None.")
    vector = column_or_1d(y, warn=True)
    if isinstance(y, np.ma.MaskedArray):
        vector = np.ma.array(vector, mask=y.mask)
    return check_vector(vector, "y", length)


def check_non_negative(values: ArrayLike, name: str, length: int | None = None) -> np.ndarray:
    """Like `check_vector`, for values of at least zero."""
    vector = check_vector(values, name, length)
    if (vector < 0).any():
        index = int(np.argmax(vector < 0))
        raise ValueError(f"{name} is negative at position {index}: {vector[index]:g}.")
    return vector


def check_sample_weight(sample_weight: ArrayLike | None, length: int) -> np.ndarray:
    """Return `length` weights: ones for None, and a scalar repeated."""
    weights = 1.0 if sample_weight is None else sample_weight
    if np.isscalar(weights):
        weights = np.full(length, weights)
    checked = check_non_negative(weights, "sample_weight", length)
    if length and not checked.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return checked


def require(condition: object, message: str) -> None:
    """Raise a ValueError unless `condition` holds. This protects compiled code from bad files."""
    if not condition:
        raise ValueError(message)
