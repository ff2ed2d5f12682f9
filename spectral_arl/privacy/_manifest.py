"""The manifest: the sites and terms that all parties agree on before a round."""

import re
import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._core.errors import InvalidValueError
from .._data.values import listing
from .._files.archive import Node, Tree
from .._files.atomic import Content, File
from . import _documents
from ._guarantee import Guarantee, Terms, read_terms, write_terms
from ._identity import Identity
from ._records import Records
from ._schema import Schema
from ._sums import RADIUS, clipping_rate

# Sums are signed 64-bit integers. Half of that range is for the rows, and half for the noise.
_HEADROOM = 2**62
TAIL = 100
"""A number of standard deviations that noise, even Laplace's, reaches with odds under 1e-60."""

_LEAST_SIGMA = 2**20  # the least noise at one site for which integer noise passes for continuous
_MOST_BYTES = 2**27  # the size of the largest manifest that is read


@dataclass(frozen=True, eq=False, repr=False)
class Manifest:
    """The sites and terms of one round. Made by `Manifest.create` and `Manifest.load`.

    It holds nothing secret, and anyone may write it: each site checks it for itself.

    Attributes
    ----------
    round_id : str
        The round's random identifier. A new manifest is a new round, with a new charge.
    """

    round_id: str
    _roster: tuple[Identity, ...]
    _terms: Terms

    def __post_init__(self) -> None:
        terms = self._terms
        keys = Counter(identity.key for identity in self._roster)
        names = Counter(self.sites)
        if twice := [i.name for i in self._roster if names[i.name] > 1 or keys[i.key] > 1]:
            raise InvalidValueError(
                f"The sites {listing(twice)} share a name or a key. List each once."
            )
        if terms.protocol != "masked" or terms.sites != len(self._roster):
            raise InvalidValueError("The terms are not those of a masked round among these sites.")
        if not re.fullmatch("[0-9a-f]{32}", self.round_id):
            raise InvalidValueError(
                f"A round's id has 32 hexadecimal digits; got {self.round_id!r}."
            )
        if TAIL * terms.noise >= _HEADROOM:
            raise InvalidValueError(
                f"With epsilon={terms.epsilon:g} the noise could overflow a 64-bit sum. Use a"
                " larger epsilon or delta, or fewer columns or rows a person."
            )
        if terms.scale * terms.off_diagonal / terms.honest**0.5 < _LEAST_SIGMA:
            raise InvalidValueError(
                f"epsilon={terms.epsilon:g} leaves too little noise to protect anyone. Lower it."
            )

    @classmethod
    def create(
        cls,
        identities: Iterable[File],
        *,
        schema: Schema,
        epsilon: float,
        delta: float,
        bound: float = 1.0,
        colluders: int = 1,
    ) -> "Manifest":
        """Make the manifest of a new round, from the sites' identities and its terms.

        Parameters
        ----------
        identities : list of paths
            The public identity file of each site.
        schema, epsilon, delta, bound, colluders
            As in `simulate`.

        Returns
        -------
        Manifest
            It has a new, random `round_id`. Call `save` to write it to a file.
        """
        found = map(Identity.load, _documents.paths(identities, "identities"))
        roster = tuple(sorted(found, key=lambda identity: identity.name))
        if len(roster) < 2:
            raise InvalidValueError(
                f"A round needs the identities of 2 sites or more; got {len(roster)}."
            )
        terms = Terms(schema, epsilon, delta, bound, "masked", len(roster), colluders)
        return cls(secrets.token_hex(16), roster, terms)

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites' names, in order."""
        return tuple(identity.name for identity in self._roster)

    @property
    def schema(self) -> Schema:
        """The views that every site contributes."""
        return self._terms.schema

    @property
    def guarantee(self) -> Guarantee:
        """The privacy that the release will have, if the round completes."""
        return self._terms.guarantee(simulation=False)

    def clipping_rate(self, views: Sequence[Any]) -> float:
        """Measure how many of a site's records the bound would clip.

        The result is exact, and so is not private: keep it at the site.

        Parameters
        ----------
        views : tuple
            (X, Y) or (X, Y, S), each with n rows and the columns of the schema.

        Returns
        -------
        float
            The share of the records that are longer than the bound.
        """
        return clipping_rate(Records(self.schema, views), self._terms.bound)

    @property
    def _most_rows(self) -> int:
        """The most rows that each site may contribute, so that the 64-bit total cannot wrap."""
        return _HEADROOM // RADIUS**2 // len(self._roster)

    @cached_property
    def _digest(self) -> str:
        """A hash of the whole manifest, which every signed file of the round repeats."""
        return _documents.digest(self._tree())

    def _tree(self) -> Tree:
        content = {
            "round": self.round_id,
            "roster": [{"name": i.name, "key": i.key.hex()} for i in self._roster],
            "terms": write_terms(self._terms),
        }
        return _documents.document("manifest", content)

    def save(self, path: File) -> None:
        """Write the manifest as JSON, atomically. It replaces no file but its own.

        Parameters
        ----------
        path : str or path
            The file to write.

        Returns
        -------
        None
        """
        content = Content("manifest", round=self.round_id)
        _documents.write(path, content, _documents.encode(self._tree()))

    @classmethod
    def load(cls, path: File) -> "Manifest":
        """Read a manifest that `save` wrote.

        Parameters
        ----------
        path : str or path
            The manifest's JSON file.

        Returns
        -------
        Manifest
        """

        def parse(node: Node, _: Tree) -> "Manifest":
            roster = tuple(
                Identity(_documents.check_name(n.raw("name")), _documents.raw_key(n, "key"))
                for n in node.nodes("roster")
            )
            return cls(node.get("round", str), roster, read_terms(node.node("terms")))

        return _documents.read(path, "manifest", parse, _MOST_BYTES)

    def __repr__(self) -> str:
        lines = [f"Manifest(round_id={self.round_id!r}, bound={self._terms.bound:g})"]
        lines += [f"  site {i.name}, fingerprint {i.fingerprint}" for i in self._roster]
        lines += [f"  {name}: {view!r}" for name, view in self.schema._views.items()]
        return "\n".join([*lines, f"  Privacy: {self.guarantee}"])


def as_manifest(manifest: Manifest | File) -> Manifest:
    """`manifest` itself, or the one in the file that it names."""
    return manifest if isinstance(manifest, Manifest) else Manifest.load(manifest)
