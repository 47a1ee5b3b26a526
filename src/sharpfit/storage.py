"""Saves and loads models: NumPy arrays and a JSON description in one .npz file, without pickle."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sharpfit._core.atomic import write_atomically
from sharpfit._core.validation import require
from sharpfit.persistence.archive import read_archive, write_archive
from sharpfit.persistence.encoding import RecordEncoder, decode_node
from sharpfit.persistence.migrations import FORMAT_VERSION, migrate_records
from sharpfit.persistence.schemas import build_object, get_type_name, make_record

__all__ = ["FORMAT_VERSION", "load", "load_with_metadata", "save"]

_FORMAT_NAME = "sharpfit model"


def save(model: Any, path: str | os.PathLike[str], *, metadata: Any = None) -> None:
    """Write a fitted estimator to a file atomically.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of sharpfit.
    path : str or path-like
        The file to write. An existing file is replaced only if the write succeeds.
    metadata : JSON-serializable, optional
        Stored beside the model; `load_with_metadata` returns it.

    Examples
    --------
    >>> import sharpfit
    >>> model = sharpfit.KNNFusedLasso(1, alpha=0.0).fit([[0.0], [1.0]], [2.0, 5.0])
    >>> sharpfit.save(model, "model.npz")
    """
    if not isinstance(model, BaseEstimator) or get_type_name(model) is None:
        raise ValueError(
            f"`model` must be one of sharpfit's own estimators; got {type(model).__name__}."
        )
    check_is_fitted(model)
    encoder = RecordEncoder()
    description = {
        "format": _FORMAT_NAME,
        "version": FORMAT_VERSION,
        "metadata": metadata,
        "model": encoder.encode(make_record(model)),
    }
    content = np.frombuffer(json.dumps(description, separators=(",", ":")).encode(), np.uint8)
    with write_atomically(path) as temporary_path:
        write_archive(temporary_path, {"description": content, **encoder.arrays})


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that this or any earlier release saved.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted estimator.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has a newer format version.

    Examples
    --------
    >>> import sharpfit
    >>> model = sharpfit.KNNFusedLasso(1, alpha=0.0).fit([[0.0], [1.0]], [2.0, 5.0])
    >>> sharpfit.save(model, "model.npz")
    >>> sharpfit.load("model.npz").predict([[0.9]])
    array([5.])
    """
    return load_with_metadata(path)[0]


def load_with_metadata(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """Read a model as `load` does, with the metadata that was saved beside it.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    model : estimator
        The fitted estimator.
    metadata : object
        The `metadata` argument of `save`, as JSON decodes it.

    Examples
    --------
    >>> import sharpfit
    >>> model = sharpfit.KNNFusedLasso(1, alpha=0.0).fit([[0.0], [1.0]], [2.0, 5.0])
    >>> sharpfit.save(model, "model.npz", metadata={"unit": "kg"})
    >>> sharpfit.storage.load_with_metadata("model.npz")[1]
    {'unit': 'kg'}
    """
    arrays, is_intact = read_archive(Path(path))
    try:
        description = json.loads(arrays["description"].tobytes())
        version = int(description["version"])
        require(description["format"] == _FORMAT_NAME and version >= 1, "unknown format")
    except KeyError, TypeError, ValueError, OverflowError, RecursionError:
        raise ValueError(f"{path} is not a sharpfit model.") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} is in model format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sharpfit."
        )
    try:
        require(is_intact, "its checksum does not match")
        model = build_object(migrate_records(decode_node(description["model"], arrays), version))
        require(isinstance(model, BaseEstimator), "it holds no estimator")
        return model, description["metadata"]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
