"""An .npz file that holds a tree of JSON values and arrays, and no pickle."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from spectral_arl_backends import Host

from .atomic import atomic_write

T = TypeVar("T")
Tree = dict[str, Any]
"""JSON values and arrays, as they are written. Every key is part of the format."""

FORMAT = "spectral_arl"
VERSION = 2  # the newest that is read


class FileError(ValueError):
    """A file cannot be used. The message is ready for the user."""


class Node:
    """A JSON object from a file. Each accessor checks the type of what it returns."""

    def __init__(self, values: Any, arrays: Mapping[str, Host]) -> None:
        self._values, self._arrays = _typed(values, dict, "an entry"), arrays

    def rewritten(self, change: Callable[[Tree], Tree]) -> "Node":
        """A node with the same arrays, whose values are `change` of these."""
        return Node(change(self._values), self._arrays)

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

    def nodes(self, key: str) -> list["Node"]:
        return [Node(value, self._arrays) for value in self.get(key, list)]

    def items(self, key: str, kind: type[T]) -> tuple[T, ...]:
        return tuple(_typed(value, kind, key) for value in self.get(key, list))

    def array(self, key: str, *shape: int | None, kinds: str = "f") -> Host:
        """None in `shape` stands for any length."""
        array = self._arrays[self.node(key).get("array", str)]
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
    arrays: dict[str, Any] = {}

    def store(array: Host) -> dict[str, str]:
        arrays[name := f"array{len(arrays)}"] = array
        return {"array": name}

    tree = {"format": FORMAT, "version": version, "kind": kind, **content}
    header = json.dumps(tree, default=store, allow_nan=False).encode()
    with atomic_write(path) as stream:
        np.savez(stream, header=np.frombuffer(header, np.uint8), **arrays)


def read_archive(path: str | PathLike[str], readers: Mapping[str, Callable[[Node], T]]) -> T:
    """What the reader for the file's kind makes of it."""
    content = Path(path).read_bytes()
    foreign = FileError(f"{path} is not a file of spectral_arl. Pass one that save() wrote.")
    if not b"PK\x03\x04".startswith(content[:4]):
        raise foreign
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = archive.namelist()
            if "header.npy" not in names:
                raise foreign
            header = json.loads(_member(archive, "header.npy").tobytes())
            if not isinstance(header, dict) or header.get("format") != FORMAT:
                raise foreign
            _check_version(path, _typed(header["version"], int, "version"))
            root = Node(header, {n.removesuffix(".npy"): _member(archive, n) for n in names})
        if (kind := root.get("kind", str)) not in readers:
            raise FileError(
                f"{path} holds a {kind!r}, but this call reads one of: {', '.join(readers)}."
                " Models open with sa.load, and releases with sa.privacy.Release.load."
            )
        return readers[kind](root)
    except FileError:
        raise
    except Exception as error:  # zipfile, NumPy and json raise a dozen types for damaged bytes
        raise FileError(
            f"{path} is truncated or damaged ({type(error).__name__}: {error})."
            " Copy it again, or save the model afresh."
        ) from error


def _member(archive: zipfile.ZipFile, name: str) -> Host:
    """Read whole, so that its checksum is tested."""
    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)


def _check_version(path: str | PathLike[str], version: int) -> None:
    if version > VERSION:
        raise FileError(
            f"{path} has format version {version}, which is newer than this release reads"
            f" ({VERSION}). Upgrade spectral_arl."
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")
