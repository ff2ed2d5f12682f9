"""Write a file all at once or not at all, and never in the place of one that cannot be replaced."""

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

File = str | PathLike[str]

_START = 4096  # the bytes of a file that say what it is


class Content(NamedTuple):
    """What a file of a private site or round is, and whose, where that counts."""

    kind: str
    site: str = ""
    round: str = ""

    def __str__(self) -> str:
        return f"the {self.kind}" + f" of site {self.site!r}" * bool(self.site)


def check_writable(path: File, content: Content | None = None) -> None:
    """Refuse a name that cannot become a file, or whose file must not give way to `content`.

    A file of a private site or round gives way only to the same `Content`, and replaces nothing
    else. Other files, such as models and tables, have None, and may replace each other.
    """
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise UnwritableError(f"Cannot write {path}: name a file in a folder that exists.")
    if target.exists() and not target.is_file():
        raise UnwritableError(f"Cannot write {path}: it is not a regular file. Name a file.")
    if target.exists() and target.stat().st_size and (held := _content_of(target)) != content:
        what = f"a file that is no {content.kind}" if content else str(held)
        if held and content:
            same = held.kind == content.kind
            other = f"the {held.kind} of another {'round' if held.round else 'site'}"
            what = f"{other} ({held.round or held.site})" if same else f"{held}, {what}"
        raise UnwritableError(
            f"Writing to {path} would destroy {what}. Name another file, or remove that one if it"
            " is no longer needed."
        )


class UnwritableError(ValueError, OSError):
    """An output was refused, and nothing was changed."""


def _content_of(path: Path) -> Content | None:
    with path.open("rb") as stream:
        start = stream.read(_START)
    if start.startswith(b"SQLite format 3\0"):
        return Content("database (such as a site's ledger)")
    if start.startswith(b"PK"):
        with suppress(Exception), zipfile.ZipFile(path) as archive, archive.open("header.npy") as f:
            return (
                Content("release") if re.search(rb'"kind":\s*"release"', f.read(_START)) else None
            )
    found = dict(
        re.findall(r'"(format|kind|site|round)":\s*"([^"]*)"', start.decode("latin-1"))[::-1]
    )
    if found.get("format") != "spectral_arl.privacy" or b"{" not in start[:8]:
        return None
    # A key or a message can be written again from the site's ledger, but a manifest cannot.
    kind = found.get("kind", "file")
    return (
        Content(kind, round=found.get("round", ""))
        if kind == "manifest"
        else Content(kind, found.get("site", ""))
    )


@contextmanager
def atomic_write(
    path: File, content: Content | None = None, *, secret: bool = False
) -> Iterator[BinaryIO]:
    """A stream that becomes `path` once it is whole and on the disk. See also `check_writable`.

    A file that is replaced keeps its permissions. Only its owner can ever read a `secret` one.
    """
    target = Path(path).resolve()
    if target.parent.is_dir():  # otherwise the system's own error follows
        check_writable(path, content)
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    mode = 0o600 if secret else stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666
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
    """Give `path` to an error of the system that names no file, or only the `draft`."""
    try:
        yield
    except OSError as error:
        names = {error.filename, error.filename2} - {None}
        if not error.errno or (names and str(draft) not in map(str, names)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


def _create(draft: Path, mode: int) -> int:
    """Where Linux allows it, the file has no name yet, so that even SIGKILL leaves nothing."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(draft.parent, os.O_WRONLY | os.O_TMPFILE, mode)
    return os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)


@contextmanager
def _removed_at_exit(draft: Path) -> Iterator[None]:
    """Also if SIGTERM or SIGHUP ends the process, which by default runs no clean-up."""

    def terminate(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        for number in (
            getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
        ):
            if (
                threading.current_thread() is threading.main_thread()
                and signal.getsignal(number) == signal.SIG_DFL
            ):
                stack.callback(signal.signal, number, signal.signal(number, terminate))
        stack.callback(draft.unlink, missing_ok=True)
        yield


def _sync_folder(folder: Path) -> None:
    """Make the renaming itself survive a crash. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
