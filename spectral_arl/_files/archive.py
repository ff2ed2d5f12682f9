"""Write and read archives: .npz files that hold a tree of JSON values and arrays, and no pickle.

The member "header" is the tree as JSON. In it, {"array": name} stands for the member of that name.
"""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from spectral_arl_backends import Host, adapter_named

from .._core.errors import InvalidTypeError, InvalidValueError
from .._core.workspace import bytes_text
from .atomic import Content, atomic_write

T = TypeVar("T")
Tree = dict[str, Any]
"""JSON values and arrays, as they are written. Every key is part of the format."""

FORMAT = "spectral_arl"
VERSION = 5  # the format in which models are written, and the newest that can be read
_LARGEST_HEADER = 2**27  # bytes
# A file may unpack to this many times its size. `save` does not compress, but users may.
_MOST_INFLATION = 100


class FileError(InvalidValueError):
    """A file cannot be used. The message is ready for the user."""


class Node:
    """A JSON object from a file. Each accessor checks the type of what it returns."""

    def __init__(self, values: Any, arrays: Callable[[str], Host] | None = None) -> None:
        self._values = _typed(values, dict, "an entry")
        self._arrays = arrays

    def rewritten(self, change: Callable[[Tree], Tree]) -> "Node":
        """A node with the same arrays, whose JSON values have been passed through `change`."""
        return Node(change(self._values), self._arrays)

    def __contains__(self, key: str) -> bool:
        """Whether an entry that is written only where it applies is there."""
        return key in self._values

    def has(self, key: str) -> bool:
        """Whether the value at `key` is not null. The key itself must be there."""
        return self._values[key] is not None

    def raw(self, key: str) -> Any:
        """The value at `key`, unchecked."""
        return self._values[key]

    def get(self, key: str, kind: type[T]) -> T:
        """The value at `key`, which must be of type `kind`, and finite if it is a float."""
        value = _typed(self._values[key], kind, key)
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidValueError(f"{key} is not finite")
        return value

    def node(self, key: str) -> "Node":
        """The JSON object at `key`."""
        return Node(self._values[key], self._arrays)

    def optional(self, key: str, read: Callable[["Node"], T]) -> T | None:
        """What `read` makes of the JSON object at `key`, or None if that is null."""
        return read(self.node(key)) if self.has(key) else None

    def nodes(self, key: str) -> list["Node"]:
        """The list of JSON objects at `key`."""
        return [Node(value, self._arrays) for value in self.get(key, list)]

    def items(self, key: str, kind: type[T]) -> tuple[T, ...]:
        """The list at `key`, each of whose items must be of type `kind`."""
        return tuple(_typed(value, kind, key) for value in self.get(key, list))

    def array(self, key: str, *shape: int | None, kinds: str = "f") -> Host:
        """The array at `key`, which must have this `shape` and one of NumPy's dtype `kinds`.

        None in `shape` stands for any length. With the default `kinds`, all values must be finite.
        """
        assert self._arrays, "a JSON file has no arrays"
        array = self._arrays(self.node(key).get("array", str))
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim != len(shape) or any(want not in (None, size) for size, want in sizes):
            raise InvalidValueError(f"{key} has shape {array.shape}, not {shape}")
        if array.dtype.kind not in kinds or (kinds == "f" and not np.isfinite(array).all()):
            raise InvalidValueError(f"{key} does not hold valid values")
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _typed(value: Any, kind: type[T], key: str) -> T:
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise InvalidTypeError(f"{key} is not of type {kind.__name__}")
    return value


def write_archive(path: str | PathLike[str], kind: str, version: int, content: Tree) -> None:
    """Write `content` to `path` atomically, under a header with its `kind` and `version`."""
    members = _members(kind, version, content)
    with atomic_write(path, Content(kind) if kind == "release" else None) as stream:
        np.savez(stream, **members)


def archive_digest(kind: str, version: int, content: Tree) -> str:
    """The SHA-256 of the file that `write_archive` would write, which holds no time stamp."""
    stream = io.BytesIO()
    np.savez(stream, **_members(kind, version, content))
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def _members(kind: str, version: int, content: Tree) -> dict[str, Any]:
    """The members of the .npz file by name: the JSON header, and each array of `content`."""
    arrays: dict[str, Any] = {}

    def store(array: Host) -> dict[str, str]:
        name = f"array{len(arrays)}"
        arrays[name] = array
        return {"array": name}

    tree = {"format": FORMAT, "version": version, "kind": kind, **content}
    header = json.dumps(tree, default=store, allow_nan=False).encode()
    return {"header": np.frombuffer(header, np.uint8), **arrays}


def read_archive(path: str | PathLike[str], readers: Mapping[str, Callable[[Node], T]]) -> T:
    """Open an archive, and return what the one of `readers` for its kind makes of its tree.

    An array is read only when the reader asks for it. Any fault in the file becomes a `FileError`.
    """
    foreign = FileError(f"{path} is not a file of spectral_arl. Pass one that save() wrote.")
    with Path(path).open("rb") as stream:
        if not b"PK\x03\x04".startswith(start := stream.read(4)):
            raise foreign
        try:
            source = stream if stream.seekable() else io.BytesIO(start + stream.read())
            size = source.seek(0, io.SEEK_END)
            with zipfile.ZipFile(source) as archive:
                sizes = {member.filename: member.file_size for member in archive.infolist()}
                if not 0 < sizes.get("header.npy", 0) <= _LARGEST_HEADER:
                    raise foreign
                members = _Members(path, archive, size)
                header = json.loads(members.read("header").tobytes())
                if not isinstance(header, dict) or header.get("format") != FORMAT:
                    raise foreign
                _check_version(path, _typed(header["version"], int, "version"))
                root = Node(header, members.read)
                if (kind := root.get("kind", str)) not in readers:
                    raise FileError(
                        f"{path} holds a {kind!r}, but this call reads one of:"
                        f" {', '.join(readers)}. Models open with sa.load, and releases with"
                        " sa.privacy.Release.load."
                    )
                return readers[kind](root)
        except (FileError, Warning):
            raise
        except Exception as error:  # zipfile, NumPy and json raise a dozen types for damaged bytes
            raise FileError(
                f"{path} is truncated or damaged ({type(error).__name__}: {error})."
                " Copy it again, or save the model afresh."
            ) from error


class _Members:
    """A reader of the arrays in an open archive of `size` bytes, which limits their total size."""

    def __init__(self, path: str | PathLike[str], archive: zipfile.ZipFile, size: int) -> None:
        self._path, self._archive, self._bytes = path, archive, 0
        self._limit = min(_MOST_INFLATION * size, adapter_named("numpy").free_memory() // 2)

    def read(self, name: str) -> Host:
        member = self._archive.getinfo(f"{name}.npy")
        self._bytes += member.file_size
        if self._bytes > self._limit:
            raise FileError(
                f"{self._path} unpacks to over {bytes_text(self._limit)}. The limit is"
                f" {_MOST_INFLATION} times the size of the file, and half of the free memory. If it"
                " was compressed after it was saved, use the original."
            )
        with self._archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            stream.read()  # to the end, where the checksum is tested
        return array


def _check_version(path: str | PathLike[str], version: int) -> None:
    if version > VERSION:
        raise FileError(
            f"{path} has format version {version}, which is newer than this release reads"
            f" ({VERSION}). Upgrade spectral_arl."
        )
    if version < 1:
        raise InvalidValueError(f"there is no format version {version}")
