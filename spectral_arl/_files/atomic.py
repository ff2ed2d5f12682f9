"""Write a file all at once or not at all, and never over one that could not be made again."""

import os
import re
import secrets
import signal
import stat
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple

from .._core.errors import InvalidValueError

File = str | PathLike[str]

_START = 4096  # how many bytes at the start of a file are searched for what it is


class Content(NamedTuple):
    """The kind of a file of the privacy protocol, and the site or round that it belongs to."""

    kind: str
    site: str = ""
    round: str = ""

    def __str__(self) -> str:
        if self.site:
            return f"the {self.kind} of site {self.site!r}"
        return f"the {self.kind}"


def check_writable(path: File, content: Content | None = None) -> None:
    """Refuse a `path` that cannot become a file, or whose file `content` must not replace.

    A file of a private site or round is replaced only by the same `Content`, and replaces nothing
    else. Other files, such as models and tables, have the content None, and may replace each other.
    """
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise UnwritableError(f"Cannot write {path}: name a file in a folder that exists.")
    if target.exists() and not target.is_file():
        raise UnwritableError(f"Cannot write {path}: it is not a regular file. Name a file.")
    if target.exists() and target.stat().st_size and (held := _content_of(target)) != content:
        raise UnwritableError(
            f"Writing to {path} would destroy {_describe_loss(held, content)}. Name another file,"
            " or remove that one if it is no longer needed."
        )


def _describe_loss(held: Content | None, new: Content | None) -> str:
    """Words for the `held` file that a `new` one of different content would replace."""
    if new is None:
        return str(held)
    if held is None:
        return f"a file that is no {new.kind}"
    if held.kind != new.kind:
        return f"{held}, a file that is no {new.kind}"
    owner = "round" if held.round else "site"
    return f"the {held.kind} of another {owner} ({held.round or held.site})"


class UnwritableError(InvalidValueError, OSError):
    """An output was refused, and nothing was changed."""


def _content_of(path: Path) -> Content | None:
    """Tell from its first bytes which protected file is at `path`. None means an ordinary file."""
    with path.open("rb") as stream:
        start = stream.read(_START)
    if start.startswith(b"SQLite format 3\0"):
        return Content("database (such as a site's ledger)")
    if start.startswith(b"PK"):
        with suppress(Exception), zipfile.ZipFile(path) as archive, archive.open("header.npy") as f:
            is_release = re.search(rb'"kind":\s*"release"', f.read(_START))
            return Content("release") if is_release else None
    pairs = re.findall(r'"(format|kind|site|round)":\s*"([^"]*)"', start.decode("latin-1"))
    found = dict(reversed(pairs))  # so that the first value of each key wins
    if found.get("format") != "spectral_arl.privacy" or b"{" not in start[:8]:
        return None
    # A key or a message can be written again from the site's ledger, but a manifest cannot.
    kind = found.get("kind", "file")
    if kind == "manifest":
        return Content(kind, round=found.get("round", ""))
    return Content(kind, found.get("site", ""))


@contextmanager
def atomic_write(
    path: File, content: Content | None = None, *, secret: bool = False
) -> Iterator[BinaryIO]:
    """Open a stream whose bytes become the file `path` once they are all on the disk.

    `content` is as in `check_writable`. A file that is replaced keeps its permissions. Only its
    owner can ever read a `secret` one.
    """
    target = Path(path).resolve()
    if target.parent.is_dir():  # otherwise the system's own error follows
        check_writable(path, content)
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    if secret:
        mode = 0o600
    elif target.exists():
        mode = stat.S_IMODE(target.stat().st_mode)
    else:
        mode = 0o666
    with _removed_at_exit(draft), _naming(path, draft):
        descriptor = _create(draft, mode)
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(descriptor)
            if not draft.exists():  # with a descriptor, os.link follows the link under /proc
                os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
        check_writable(path, content)  # a long write gives time for another file to appear
        draft.replace(target)
        _sync_folder(target.parent)


@contextmanager
def _naming(path: File, draft: Path) -> Iterator[None]:
    """Make an OSError name `path`, if it names no file or the temporary `draft`."""
    try:
        yield
    except OSError as error:
        names = {error.filename, error.filename2} - {None}
        if not error.errno or (names and str(draft) not in map(str, names)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


def _create(draft: Path, mode: int) -> int:
    """Create the temporary file, and return its descriptor.

    Where Linux allows it, the file has no name yet, so that even SIGKILL leaves nothing behind.
    """
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(draft.parent, os.O_WRONLY | os.O_TMPFILE, mode)
    return os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)


@contextmanager
def _removed_at_exit(draft: Path) -> Iterator[None]:
    """Delete `draft` when the block ends, or when SIGTERM or SIGHUP ends the process.

    By default those signals run no clean-up. A handler that the program has set is left alone.
    """

    def terminate(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for name in ("SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)
                if number is not None and signal.getsignal(number) == signal.SIG_DFL:
                    previous = signal.signal(number, terminate)
                    stack.callback(signal.signal, number, previous)
        stack.callback(draft.unlink, missing_ok=True)
        yield


def _sync_folder(folder: Path) -> None:
    """Flush `folder` to the disk, so that a renaming survives a crash. Windows cannot do so."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
