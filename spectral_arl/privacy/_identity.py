"""A site's name and long-lived Ed25519 key."""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from .._files.archive import Node, Tree
from .._files.atomic import Content, File
from . import _crypto, _documents
from ._documents import check_name, raw_key


@dataclass(frozen=True)
class Identity:
    """A site's name and public key, by which other parties check its signatures."""

    name: str
    key: bytes

    @property
    def fingerprint(self) -> str:
        """A 128-bit hash of the key and the name, in groups that two people can compare."""
        text = hashlib.sha256(self.key + self.name.encode()).hexdigest()
        return "-".join(text[j : j + 4] for j in range(0, 32, 4))

    def tree(self) -> Tree:
        """The identity as the entries of a document."""
        return {"site": self.name, "key": self.key.hex()}

    @classmethod
    def of(cls, node: Node) -> "Identity":
        """Read an identity from the entries that `tree` gave."""
        return cls(check_name(node.raw("site")), raw_key(node, "key"))

    def save(self, path: File) -> None:
        tree = _documents.document("identity", self.tree())
        _documents.write(path, Content("identity", self.name), _documents.encode(tree))

    @classmethod
    def load(cls, path: File) -> "Identity":
        return _documents.read(path, "identity", lambda node, _: cls.of(node))


@dataclass(frozen=True)
class Signer:
    """A site's name and secret key, with which it signs its files."""

    name: str
    secret: bytes = field(repr=False)

    @property
    def identity(self) -> Identity:
        return Identity(self.name, _crypto.verifying_key(self.secret))

    def signed(self, kind: str, content: Tree) -> bytes:
        """The bytes of a signed document. The signature covers all else, even kind and version."""
        tree = _documents.document(kind, {"site": self.name, **content})
        signature = _crypto.sign(self.secret, _documents.canonical(tree))
        return _documents.encode(tree | {"signature": signature.hex()})

    def save(self, path: Path) -> None:
        tree = _documents.document("secret key", {"site": self.name, "secret": self.secret.hex()})
        _documents.write(
            path, Content("secret key", self.name), _documents.encode(tree), secret=True
        )

    @classmethod
    def load(cls, path: Path) -> "Signer":
        check_owner_only(path)
        return _documents.read(
            path,
            "secret key",
            lambda node, _: cls(check_name(node.raw("site")), raw_key(node, "secret")),
        )


def check_owner_only(path: Path) -> None:
    """Refuse a secret file on which other users have any permission, on POSIX systems."""
    if os.name == "posix" and stat.S_IMODE(path.stat().st_mode) & 0o077:
        raise PermissionError(f"{path} is secret, but open to other users. Run: chmod 600 {path}")
