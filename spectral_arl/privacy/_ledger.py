"""A site's limits, trusted sites and rounds, in an SQLite file.

SQLite supplies what a ledger needs on every system: one writer at a time, and a charge that is
stored together with its message or not at all, whenever the process dies.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from .._core.errors import InvalidValueError
from ._budget import Cost
from ._identity import Identity, check_owner_only

_VERSION = 1
_PATIENCE = 600  # seconds to wait for another command, which may be drawing its noise
_TABLES = f"""
CREATE TABLE limits (epsilon REAL, delta REAL, colluders INTEGER, adjacency TEXT,
                     rows_per_person INTEGER);
CREATE TABLE trusted (name TEXT PRIMARY KEY, key BLOB);
CREATE TABLE rounds (id TEXT PRIMARY KEY, manifest TEXT, epsilon REAL, delta REAL, public BLOB,
                     secret BLOB, keys TEXT, data TEXT, message BLOB);
PRAGMA user_version = {_VERSION};
"""


class Limits(NamedTuple):
    """A site's total privacy budget, and the least protection that it accepts in a manifest."""

    epsilon: float
    delta: float
    colluders: int
    adjacency: str
    rows_per_person: int


class Round(NamedTuple):
    """A site's entry in its ledger for one round.

    Until the round is charged, the entry has the `secret` half of the round key. Afterwards it has
    `keys`, `data` and the signed `message` instead. `manifest`, `keys` and `data` are digests: of
    the manifest, of all sites' round keys, and of this site's sums.
    """

    id: str
    manifest: str
    epsilon: float
    delta: float
    public: bytes
    secret: bytes | None
    keys: str | None = None
    data: str | None = None
    message: bytes | None = None


class Ledger:
    """The queries and changes that a site makes to its ledger, within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute

    def limits(self) -> Limits:
        return Limits(*self._run("SELECT * FROM limits").fetchone())

    def trusted(self) -> dict[str, bytes]:
        """The public key of each trusted site, by name. The ledger's owner is among them."""
        return dict(self._run("SELECT name, key FROM trusted"))

    def trust(self, identity: Identity) -> None:
        self._run("INSERT OR IGNORE INTO trusted VALUES (?, ?)", (identity.name, identity.key))

    def distrust(self, name: str) -> None:
        self._run("DELETE FROM trusted WHERE name = ?", (name,))

    def costs(self) -> list[Cost]:
        """The epsilon and delta of each round that has been charged."""
        return self._run("SELECT epsilon, delta FROM rounds WHERE message IS NOT NULL").fetchall()

    def round(self, round_id: str) -> Round | None:
        row = self._run("SELECT * FROM rounds WHERE id = ?", (round_id,)).fetchone()
        return Round(*row) if row else None

    def store(self, entry: Round) -> None:
        """Add a round's entry, or replace the one with its id."""
        self._run("INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", entry)


def create_ledger(path: Path, owner: Identity, limits: Limits) -> None:
    """Create a ledger that only its owner can read, and that trusts the `owner` alone."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    with _connect(path) as connection:
        connection.executescript(f"PRAGMA page_size = 1024; BEGIN; {_TABLES}")
        connection.execute("INSERT INTO limits VALUES (?, ?, ?, ?, ?)", limits)
        Ledger(connection).trust(owner)
        connection.execute("COMMIT")


@contextmanager
def transaction(path: Path, owner: Identity) -> Iterator[Ledger]:
    """Lock the `owner`'s ledger for the length of a `with` block.

    Changes are on the disk when the block ends, or are undone if it raises an error.
    """
    if not path.is_file():
        raise FileNotFoundError(
            f"The ledger of site {owner.name!r}, {path}, is missing. Put it back: a new one would"
            " forget what has been spent."
        )
    check_owner_only(path)
    with _connect(path) as connection:
        connection.execute("BEGIN IMMEDIATE")
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
            raise InvalidValueError(
                f"{path} has format version {version}, which is newer than this release reads"
                f" ({_VERSION}). Upgrade spectral_arl."
            )
        ledger = Ledger(connection)
        # The first site that a ledger trusted is its owner.
        first = connection.execute("SELECT name, key FROM trusted ORDER BY rowid").fetchone()
        if first != (owner.name, owner.key):
            raise InvalidValueError(
                f"{path} is the ledger of another site. Put this site's own back."
            )
        yield ledger
        connection.execute("COMMIT")


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open an existing ledger for durable writes. SQLite's errors become an OSError."""
    try:
        address = f"{path.resolve().as_uri()}?mode=rw"
        with closing(
            sqlite3.connect(address, timeout=_PATIENCE, isolation_level=None, uri=True)
        ) as db:
            # EXTRA also syncs the folder, without which a power cut could undo a commit.
            db.executescript(
                "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
            )
            yield db
    except sqlite3.Error as error:
        raise OSError(
            f"The ledger {path} cannot be used ({error}). Nothing was sent. If it is damaged,"
            " restore a copy that has every round in it."
        ) from error
