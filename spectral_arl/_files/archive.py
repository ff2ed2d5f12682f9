"""An .npz file that holds a tree of JSON values and arrays, and no pickle."""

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

from .._workspace import bytes_text
from .atomic import Content, atomic_write

T = TypeVar("T")
Tree = dict[str, Any]
"""JSON values and arrays, as they are written. Every key is part of the format."""

FORMAT = "spectral_arl"
VERSION = 5  # of the models that are written, and the newest that is read
_LARGEST_HEADER = 2**27  # bytes
_MOST_INFLATION = 100  # times the file's size. `save` does not compress, but users may.


class FileError(ValueError):
    """A file cannot be used. The message is ready for the user."""


class Node:
    """A JSON object from a file. Each accessor checks the type of what it returns."""

    def __init__(self, values: Any, arrays: Callable[[str], Host] | None = None) -> None:
        self._values, self._arrays = _typed(values, dict, "an entry"), arrays

    def rewritten(self, change: Callable[[Tree], Tree]) -> "Node":
        """A node with the same arrays, whose values are `change` of these."""
        return Node(change(self._values), self._arrays)

    def __contains__(self, key: str) -> bool:
        """Whether an entry that is written only where it applies is there."""
        return key in self._values

    def has(self, key: str) -> bool:
        return self._values[key] is not None

    def raw(self, key: str) -> Any:
        return self._values[key]

    def get(self, key: str, kind: type[T]) -> T:
        value = _typed(self._values[key], kind, key)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{key} is not finite")
        return value

    def node(self, key: str) -> "Node":
        return Node(self._values[key], self._arrays)

    def optional(self, key: str, read: Callable[["Node"], T]) -> T | None:
        return read(self.node(key)) if self.has(key) else None

    def nodes(self, key: str) -> list["Node"]:
        return [Node(value, self._arrays) for value in self.get(key, list)]

    def items(self, key: str, kind: type[T]) -> tuple[T, ...]:
        return tuple(_typed(value, kind, key) for value in self.get(key, list))

    def array(self, key: str, *shape: int | None, kinds: str = "f") -> Host:
        """None in `shape` stands for any length."""
        assert self._arrays, "a JSON file has no arrays"
        array = self._arrays(self.node(key).get("array", str))
        sizes = zip(array.shape, shape, strict=False)
        if array.ndim != len(shape) or any(want not in (None, size) for size, want in sizes):
            raise ValueError(f"{key} has shape {array.shape}, not {shape}")
        if array.dtype.kind not in kinds or (kinds == "f" and not np.isfinite(array).all()):
            raise ValueError(f"{key} does not hold valid values")
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _typed(value: Any, kind: type[T], key: str) -> T:
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise TypeError(f"{key} is not of type {kind.__name__}")
    return value


def write_archive(path: str | PathLike[str], kind: str, version: int, content: Tree) -> None:
    members = _members(kind, version, content)
    with atomic_write(path, Content(kind) if kind == "release" else None) as stream:
        np.savez(stream, **members)


def archive_digest(kind: str, version: int, content: Tree) -> str:
    """The SHA-256 of the file that `write_archive` makes. NumPy puts no time in it."""
    np.savez(stream := io.BytesIO(), **_members(kind, version, content))
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def _members(kind: str, version: int, content: Tree) -> dict[str, Any]:
    arrays: dict[str, Any] = {}

    def store(array: Host) -> dict[str, str]:
        arrays[name := f"array{len(arrays)}"] = array
        return {"array": name}

    tree = {"format": FORMAT, "version": version, "kind": kind, **content}
    header = json.dumps(tree, default=store, allow_nan=False).encode()
    return {"header": np.frombuffer(header, np.uint8), **arrays}


def read_archive(path: str | PathLike[str], readers: Mapping[str, Callable[[Node], T]]) -> T:
    """What the reader for the file's kind makes of it. Arrays are read only if it asks."""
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
    """The arrays of an open archive of `size` bytes. Too large a total is refused."""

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
        raise ValueError(f"there is no format version {version}")
