"""Replace a file all at once, or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_folder(path: str | os.PathLike[str]) -> None:
    """Refuse, before any work is done, a name that cannot become a file."""
    if Path(path).is_dir() or not Path(path).resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path}: name a file in a folder that exists.")


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, secret: bool = False) -> Iterator[BinaryIO]:
    """A stream that becomes `path` once it is whole and on the disk.

    A file that is replaced keeps its permissions. Only its owner can ever read a `secret` one.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Name a file.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    mode = 0o600 if secret else stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        descriptor = os.open(draft, flags, mode)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make the renaming itself survive a crash. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
