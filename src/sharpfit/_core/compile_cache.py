"""The disk cache of compiled functions.

Numba's own cache is keyed by one source file, so it returns stale machine code after a callee or
a named tuple changes in another file. It also raises on a damaged entry and on a failed write.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching
from numba.misc.appdirs import user_cache_dir

from sharpfit._core.atomic import write_atomically
from sharpfit._core.pipeline import deserialize_result, serialize_result

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def compute_source_digest() -> bytes:
    """Hash every source file of the package, with the versions of the compiler's libraries."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest = hashlib.sha256(repr(versions).encode())
    # Every process runs this, and with `Path` objects it takes three times as long.
    root = str(_PACKAGE_DIRECTORY)
    for directory, _, names in sorted(os.walk(root)):
        for path in sorted(f"{directory}/{name}" for name in names if name.endswith(".py")):
            digest.update(os.fsencode(path.removeprefix(root)))
            # An editor's lock file can be a dangling link.
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                digest.update(hashlib.sha256(file.read()).digest())
    return digest.digest()


_IMPORTED_DIGEST = compute_source_digest()


def get_cache_directories() -> list[Path]:
    """Return the directories to read, in order. New entries go to the first writable one."""
    installation = hashlib.sha256(bytes(_PACKAGE_DIRECTORY)).hexdigest()[:16]
    if configured := numba.config.CACHE_DIR:  # type: ignore[attr-defined]
        return [Path(configured, "sharpfit", installation)]
    return [_PACKAGE_DIRECTORY / "__pycache__", Path(user_cache_dir("sharpfit"), installation)]


def find_writable_directory() -> Path:
    """Return the directory that receives new entries, or raise an OSError if there is none."""
    directories = get_cache_directories()
    for directory in directories:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=directory).close()
            return directory
    names = " or ".join(map(str, directories))
    raise OSError(f"Cannot write to {names}. Set NUMBA_CACHE_DIR to a writable directory.")


class CompileCache(caching.NullCache):
    """Stores one file for each signature and CPU of `function`.

    A file is a checksum followed by the pickled compile result. The checksum also covers the source
    digest, so stale and damaged entries are both misses, and both are overwritten.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function_name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached compile result for the signature `sig`, or None."""
        for path in self._get_paths(sig, target_context.codegen()):
            try:
                content = path.read_bytes()
            except OSError:
                continue
            payload = content[_CHECKSUM_SIZE:]
            if content[:_CHECKSUM_SIZE] == self._compute_checksum(path, payload):
                return deserialize_result(target_context, payload)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store the compile result `cres`, unless the source changed since it was imported."""
        if cres.library.has_dynamic_globals or compute_source_digest() != _IMPORTED_DIGEST:
            return
        payload = serialize_result(cres)
        for path in self._get_paths(sig, cres.codegen):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(self._compute_checksum(path, payload) + payload)
                return

    def _get_paths(self, signature: Any, codegen: Any) -> list[Path]:
        key = repr((signature, codegen.magic_tuple(), sys.implementation.cache_tag))
        name = f"{self._function_name}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc"
        return [directory / name for directory in get_cache_directories()]

    def _compute_checksum(self, path: Path, payload: bytes) -> bytes:
        return hashlib.sha256(_IMPORTED_DIGEST + path.name.encode() + payload).digest()
