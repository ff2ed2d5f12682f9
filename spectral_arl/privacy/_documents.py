"""Write and read the small JSON files that parties exchange, which are called documents."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from .._core.errors import InvalidTypeError, InvalidValueError
from .._files.archive import Node, Tree
from .._files.atomic import Content, File, atomic_write

T = TypeVar("T")

FORMAT = "spectral_arl.privacy"
VERSION = 1
SMALL = 4096
"""The most bytes that a document may have, not counting a message's payload."""

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"


def check_name(name: Any) -> str:
    """Check that `name` is a valid name for a site, and return it."""
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise InvalidValueError(
            "A site's name must be 1 to 64 letters, digits, '_', '.' or '-', and start with a"
            f" letter or digit; got {name!r}."
        )
    return name


def document(kind: str, content: Tree) -> Tree:
    """`content` with the format, version and `kind` that every document has.

    The sender comes first, so that even a file that was cut short says whose it is.
    """
    sender = {"site": content["site"]} if "site" in content else {}
    return {**sender, "format": FORMAT, "version": VERSION, "kind": kind, **content}


def canonical(tree: Any) -> bytes:
    """The bytes that are hashed and signed. They do not depend on a file's spacing or order."""
    return json.dumps(tree, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest(tree: Any) -> str:
    """The SHA-256 of the `canonical` bytes of a JSON value, in hexadecimal."""
    return hashlib.sha256(canonical(tree)).hexdigest()


def encode(tree: Tree) -> bytes:
    """The bytes of a document's file, indented for people to read."""
    return json.dumps(tree, indent=1, allow_nan=False).encode() + b"\n"


def write(path: File, content: Content, encoded: bytes, *, secret: bool = False) -> None:
    with atomic_write(path, content, secret=secret) as stream:
        stream.write(encoded)


def read(path: File, kind: str, parse: Callable[[Node, Tree], T], limit: int = SMALL) -> T:
    """Read a document of this `kind`, and return what `parse` makes of it.

    A file of more than `limit` bytes is refused without being read to its end. Every error names
    the file, and the site that it claims to be from.
    """
    with Path(path).open("rb") as stream:
        content = stream.read(limit + 1)
    claim = re.search(rf'"site":\s*"({_NAME})"'.encode(), content[:SMALL])
    subject = f"{path}, marked as from site {claim[1].decode()!r}," if claim else f"{path}"
    if len(content) > limit:
        raise InvalidValueError(
            f"{subject} is oversized: the {kind} has at most {limit:,} bytes. Check that it is"
            f" the {kind} for this round."
        )
    damaged = f"{subject} is truncated or damaged, or is no {kind} at all"
    try:
        tree = json.loads(content)
        root = Node(tree)
        found = root.get("format", str), root.get("version", int), root.get("kind", str)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InvalidValueError(f"{damaged}. Copy it again.") from error
    if found[0] == FORMAT and found[1] > VERSION:
        raise InvalidValueError(
            f"{subject} has format version {found[1]}, which is newer than this release reads"
            f" ({VERSION}). Upgrade spectral_arl."
        )
    if found != (FORMAT, VERSION, kind):
        raise InvalidValueError(
            f"{subject} is of the kind {found[2]!r}, not {kind!r}. Give that file."
        )
    try:
        return parse(root, tree)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise InvalidValueError(f"{subject} is not a valid {kind}: {error}") from error


def raw_key(node: Node, name: str) -> bytes:
    """The 32-byte key that `node` holds under `name`, in hexadecimal."""
    key = bytes.fromhex(node.get(name, str))
    if len(key) != 32:
        raise InvalidValueError(f"{name} does not have 32 bytes.")
    return key


def paths(files: Any, name: str) -> list[File]:
    """Check that the argument `name` is a collection of paths, and return them as a list."""
    listed = isinstance(files, Iterable) and not isinstance(files, str | bytes)
    found = list(files) if listed else []
    if not listed or not all(isinstance(file, str | PathLike) for file in found):
        raise InvalidTypeError(f"{name} must be a list of paths, one for each site; got {files!r}.")
    return found
