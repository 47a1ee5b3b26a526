"""The container of a model file: named arrays in a NumPy .npz archive, with a checksum."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib.format import read_array

from sharpfit._core.memory import check_memory


def write_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` and their checksum to `path`."""
    with path.open("wb") as stream:
        np.savez(stream, allow_pickle=False, checksum=_compute_checksum(arrays), **arrays)


def read_archive(path: Path) -> tuple[dict[str, np.ndarray], bool]:
    """Return the arrays in `path`, and whether they match the stored checksum."""
    with path.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except zipfile.BadZipFile, NotImplementedError, ValueError, OSError:
            raise ValueError(f"{path} is not a sharpfit model, or it is truncated.") from None
        size = sum(member.file_size for member in archive.infolist())
        check_memory(size, f"Loading {path}", "If the model is smaller, the file is damaged.")
        if "description.npy" not in archive.namelist():
            raise ValueError(f"{path} is not a sharpfit model.")
        try:
            arrays = {
                name.removesuffix(".npy"): read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
        except Exception as error:  # zipfile and NumPy raise many exception types on bad bytes.
            raise ValueError(f"{path} is damaged: {error}") from None
    stored_checksum = arrays.pop("checksum", ())
    return arrays, np.array_equal(stored_checksum, _compute_checksum(arrays))


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
