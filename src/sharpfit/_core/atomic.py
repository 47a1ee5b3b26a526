"""Writes files completely or not at all."""

import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

TERMINATION_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


class FileTransaction:
    """Replaces every staged file if its `with` block succeeds, and none otherwise."""

    def __init__(self) -> None:
        self._targets: dict[Path, Path] = {}  # by temporary path
        #: Files to delete once the staged ones are in place.
        self.obsolete_paths: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with _defer_signals(), ExitStack() as cleanup:
            for temporary_path in self._targets:
                cleanup.callback(temporary_path.unlink, missing_ok=True)
            if error_type is None:
                self._commit(cleanup)
                for path in self.obsolete_paths:
                    path.unlink(missing_ok=True)

    @contextmanager
    def stage_file(self, path: str | os.PathLike[str]) -> Iterator[Path]:
        """Yield an empty temporary file with the extension, permissions and owner of `path`."""
        target = Path(path).resolve()
        temporary_path = _make_temporary_path(target, Path(path).suffix)
        with _attribute_errors_to(path):
            mode = 0o600 if target.exists() else 0o666
            self._targets[temporary_path] = target
            temporary_path.touch(mode, exist_ok=False)
            yield temporary_path
            if target.exists():
                _copy_permissions(target, temporary_path)

    def _commit(self, cleanup: ExitStack) -> None:
        """Rename the files in order. If a rename fails, undo the earlier ones."""
        with ExitStack() as rollback:
            for count, (temporary_path, target) in enumerate(self._targets.items(), start=1):
                with _attribute_errors_to(target):
                    backup_path = None
                    if target.exists() and count < len(self._targets):
                        backup_path = _make_temporary_path(target, ".backup")
                        cleanup.callback(backup_path.unlink, missing_ok=True)
                        try:
                            backup_path.hardlink_to(target)
                        except OSError:  # FAT and some network file systems have no hard links
                            shutil.copy2(target, backup_path)
                    temporary_path.replace(target)
                if backup_path is None:
                    rollback.callback(target.unlink)
                else:
                    rollback.callback(backup_path.replace, target)
            rollback.pop_all()


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file that replaces `path` if the block succeeds."""
    with FileTransaction() as transaction, transaction.stage_file(path) as temporary_path:
        yield temporary_path


def _make_temporary_path(target: Path, suffix: str) -> Path:
    return target.with_name(f".sharpfit-{secrets.token_hex(6)}{suffix}")


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group and access rights, as far as this user may set them."""
    expected = source.stat()
    if os.name == "posix":
        for owner in (-1, expected.st_uid):
            with suppress(OSError):
                os.chown(destination, owner, expected.st_gid)
    shutil.copystat(source, destination)  # for the access control list
    os.utime(destination)
    mode = stat.S_IMODE(expected.st_mode)
    if destination.stat().st_gid != expected.st_gid:
        # The old group's rights must not pass to another group, which gets those of all users.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    destination.chmod(mode)


@contextmanager
def _attribute_errors_to(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name `path` in an OSError about a temporary file, or about no file, as on a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and ".sharpfit-" in str(error.filename or ".sharpfit-"):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
        raise


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Deliver termination signals after the block. Only the main thread runs their handlers."""
    received: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in filter(signal.getsignal, TERMINATION_SIGNALS):
                    previous = signal.signal(number, lambda number, _: received.append(number))
                    stack.callback(signal.signal, number, previous)
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
