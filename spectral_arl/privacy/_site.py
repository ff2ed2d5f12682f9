"""One site's side of the masked protocol."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spectral_arl_backends import Host

from .._core import checks
from .._core.errors import InvalidValueError, warn
from .._core.workspace import Backend
from .._files.atomic import Content, File, check_writable
from . import _crypto, _documents, _exchange, _noise
from ._budget import Budget, budget_after, check_affordable, check_privacy
from ._errors import naming
from ._identity import Identity, Signer
from ._ledger import Ledger, Limits, Round, create_ledger, transaction
from ._manifest import Manifest, as_manifest
from ._records import Records
from ._schema import ADJACENCIES
from ._sums import exact_sum, excess_distorted, workspace_for

_SECRET, _LEDGER, _IDENTITY = "secret.json", "ledger.sqlite", "identity.json"
_LARGEST_USUAL_DELTA = 1e-3


class Site:
    """One party to private rounds, with its secret key and its ledger of spent privacy.

    Any number of processes may use one folder at once. Keep it on a local disk, and never run a
    copy of it: each copy would spend the whole budget.

    Parameters
    ----------
    folder : str or path
        The site's own folder, which `Site.create` has set up.
    """

    def __init__(self, folder: File) -> None:
        self._folder = Path(folder).resolve()
        if not (self._folder / _SECRET).is_file():
            raise FileNotFoundError(
                f"{folder} is not the folder of a site: it has no {_SECRET}. Make one with"
                " Site.create, or spectral-arl privacy init."
            )
        self._signer = Signer.load(self._folder / _SECRET)

    @classmethod
    def create(
        cls,
        folder: File,
        *,
        name: str,
        epsilon: float,
        delta: float,
        colluders: int = 1,
        adjacency: str = "add_remove",
        rows_per_person: int = 1,
    ) -> "Site":
        """Set up a site in `folder`, with a new identity and an empty ledger.

        Its budget and its limits cannot be changed later.

        Parameters
        ----------
        folder : path
            Where the site keeps its secrets. It is made if it does not exist.
        name : str
            What the other parties call this site.
        epsilon, delta : float
            The budget for all rounds together.
        colluders, adjacency, rows_per_person
            As in `simulate` and `Schema`. The site refuses a manifest that protects less.

        Returns
        -------
        Site
        """
        with naming(f"Site {_documents.check_name(name)!r}"):
            limits = Limits(
                *check_privacy(epsilon, delta),
                checks.integer("colluders", colluders, 0),
                checks.choice("adjacency", adjacency, ADJACENCIES),
                checks.integer("rows_per_person", rows_per_person),
            )
        if limits.delta > _LARGEST_USUAL_DELTA:
            warn(
                f"delta={limits.delta:g} allows each person to be exposed with that probability."
                " It is usually well below 1 / (the number of people), such as 1e-6."
            )
        signer = Signer(name, _crypto.new_signing_key())
        home = Path(folder)
        if taken := [file for file in (_SECRET, _LEDGER, _IDENTITY) if (home / file).exists()]:
            raise FileExistsError(
                f"{folder} already has a site's {taken[0]}, and replacing it would forget what has"
                " been spent. Use that site, or name another folder. Delete this one only if it"
                " has never contributed, as when its making was interrupted."
            )
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        create_ledger(home / _LEDGER, signer.identity, limits)
        signer.identity.save(home / _IDENTITY)
        signer.save(home / _SECRET)
        return cls(home)

    @property
    def name(self) -> str:
        """What the other parties call this site."""
        return self._signer.name

    @property
    def identity(self) -> Path:
        """The public file to give to the other sites, and to whoever writes the manifest."""
        return self._folder / _IDENTITY

    @property
    def fingerprint(self) -> str:
        """A short hash of the identity, which other sites confirm by a route that they trust."""
        return self._signer.identity.fingerprint

    @property
    def budget(self) -> Budget:
        """How much privacy this site has spent, and how much is left."""
        with self._ledger() as ledger:
            limits = ledger.limits()
            return budget_after(ledger.costs(), limits.epsilon, limits.delta)

    def trust(self, identities: Iterable[File]) -> dict[str, str]:
        """Accept other sites as partners in a round.

        Confirm each fingerprint with its owner. Whoever gets invented sites trusted holds their
        masks and their noise, and so can read this site's sums.

        Parameters
        ----------
        identities : list of paths
            Their public identity files.

        Returns
        -------
        dict
            Each site's fingerprint, by its name.
        """
        with self._ledger() as ledger:
            found = [Identity.load(path) for path in _documents.paths(identities, "identities")]
            for identity in found:
                if ledger.trusted().get(identity.name, identity.key) != identity.key:
                    raise InvalidValueError(
                        f"It already trusts another key for site {identity.name!r}. If that one is"
                        " wrong, distrust it first."
                    )
                ledger.trust(identity)
        return {identity.name: identity.fingerprint for identity in found}

    def distrust(self, name: str) -> None:
        """Stop accepting a site as a partner, also in rounds that are not yet charged.

        Parameters
        ----------
        name : str
            That site's name.

        Returns
        -------
        None
        """
        with self._ledger() as ledger:
            if name == self.name or name not in ledger.trusted():
                others = sorted(ledger.trusted().keys() - {self.name})
                raise InvalidValueError(
                    f"{name!r} is not among the other sites that it trusts: {others}."
                )
            ledger.distrust(name)

    def publish_key(self, manifest: Manifest | File, *, out: File) -> None:
        """Agree to a round, and write the public key that the other sites need.

        Nothing is charged yet. Running it again writes the same key.

        Parameters
        ----------
        manifest : Manifest or path
            The terms of the round.
        out : str or path
            Where the round key is written.

        Returns
        -------
        None
        """
        with self._ledger() as ledger:
            manifest = as_manifest(manifest)
            content = Content("round key", self.name)
            check_writable(out, content)
            if (entry := self._entry(ledger, manifest)) is None:
                self._check_manifest(ledger, manifest)
                secret, public = _crypto.new_round_key()
                cost = (manifest._terms.epsilon, manifest._terms.delta)
                entry = Round(manifest.round_id, manifest._digest, *cost, public, secret)
                ledger.store(entry)
        _documents.write(
            out, content, _exchange.write_round_key(self._signer, manifest, entry.public)
        )

    def contribute(
        self,
        manifest: Manifest | File,
        views: Sequence[Any],
        *,
        keys: Iterable[File],
        out: File,
        backend: Backend | str | None = None,
        force: bool = False,
    ) -> None:
        """Charge the round to the budget, then write this site's noisy, masked sums to `out`.

        Running it again writes the same bytes, at no charge.

        Parameters
        ----------
        manifest : Manifest or path
            The terms of the round, to which `publish_key` has agreed.
        views : tuple
            (X, Y) or (X, Y, S), with the columns of the manifest's schema.
        keys : list of paths
            The round key of every site, this one's too.
        out : path
            Where the message for the aggregator is written.
        backend : str or Backend, optional
            Where the products are added up.
        force : bool
            Contribute even if there are no rows, or most are over twice as long as the bound.

        Returns
        -------
        None
        """
        with naming(f"Site {self.name!r}"):
            manifest = as_manifest(manifest)
            force = checks.flag("force", force)
            content = Content("message", self.name)
            check_writable(out, content)
            round_keys = _exchange.read_round_keys(manifest, keys)
            records = Records(manifest.schema, views)
            sums = _sums(manifest, records, backend)
        data = hashlib.sha256(sums.astype("<i8").tobytes()).hexdigest()
        with self._ledger() as ledger:
            entry = self._entry(ledger, manifest)
            if entry is None or entry.public != round_keys[self.name]:
                raise InvalidValueError(
                    "Its ledger does not hold the round key that was published in its name. Was"
                    " the folder copied or restored? Start a new round."
                )
            if entry.message is None:
                self._check_manifest(ledger, manifest)
                if not force:
                    _check_worth_a_charge(records, manifest._terms.bound)
                entry = self._charged(entry, manifest, round_keys, sums)._replace(data=data)
                ledger.store(entry)
            elif entry.keys != _exchange.keys_digest(round_keys):
                raise InvalidValueError(
                    "It has already contributed to this round with other round keys, and a second"
                    " message could expose its sums. Give the first keys, or start a new round."
                )
        assert entry.message is not None
        _documents.write(out, content, entry.message)
        if entry.data != data:
            warn(
                f"Site {self.name!r} has already contributed other rows to this round, and that"
                " message was written again. To use these rows, start a new round."
            )

    def _charged(self, entry: Round, manifest: Manifest, keys: _exchange.Keys, sums: Host) -> Round:
        """Add noise and masks to `sums`, and return the round's entry with that message in it.

        The entry no longer has the secret round key, which could unmask the message.
        """
        assert entry.secret is not None
        noisy = sums + _noise.noise_share(manifest._terms)
        message = _exchange.masked(noisy, self.name, entry.secret, manifest, keys)
        content = _exchange.write_message(self._signer, manifest, message)
        return entry._replace(secret=None, keys=message.keys, message=content)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        """Lock the site's ledger for a `with` block, whose refusals then name the site."""
        path = self._folder / _LEDGER
        owner = self._signer.identity
        with naming(f"Site {self.name!r}"), transaction(path, owner) as ledger:
            yield ledger

    def _entry(self, ledger: Ledger, manifest: Manifest) -> Round | None:
        """The ledger's entry for the manifest's round, if any. Changed terms are refused."""
        entry = ledger.round(manifest.round_id)
        if entry and entry.manifest != manifest._digest:
            raise InvalidValueError(
                f"It has agreed to a different manifest with the round id {manifest.round_id}."
                " Changed terms need a new manifest, which gets a new id."
            )
        return entry

    def _check_manifest(self, ledger: Ledger, manifest: Manifest) -> None:
        """Refuse a manifest that this site must not take part in.

        It must list this site and only trusted others, protect as much as the `ledger` requires,
        and fit within the budget that is left.
        """
        if self._signer.identity not in manifest._roster:
            raise InvalidValueError(
                "The manifest does not list its identity. Ask for one that does."
            )
        trusted = ledger.trusted()
        limits = ledger.limits()
        offered = manifest.guarantee
        for other in manifest._roster:
            if trusted.get(other.name) != other.key:
                raise InvalidValueError(
                    f"It does not trust the manifest's site {other.name!r}, whose fingerprint is"
                    f" {other.fingerprint}. Confirm that with its owner, then trust the identity."
                )
        weaker = {
            "colluders": offered.colluders < limits.colluders,
            "rows_per_person": offered.rows_per_person < limits.rows_per_person,
            "adjacency": limits.adjacency == "replace" and offered.adjacency != "replace",
        }
        for name, is_weaker in weaker.items():
            if is_weaker:
                raise InvalidValueError(
                    f"The manifest has {name}={getattr(offered, name)!r}, but this site requires"
                    f" {getattr(limits, name)!r}. Ask for a manifest that protects as much."
                )
        cost = (offered.epsilon, offered.delta)
        check_affordable(ledger.costs(), cost, limits.epsilon, limits.delta)

    def __repr__(self) -> str:
        return f"Site(name={self.name!r}, fingerprint={self.fingerprint!r})"


def _sums(manifest: Manifest, records: Records, backend: Backend | str | None) -> Host:
    """The exact sums of a site's `records`, which must be few enough for 64 bits."""
    if len(records) > manifest._most_rows:
        raise InvalidValueError(
            f"With more than {manifest._most_rows:,} rows at a site, the 64-bit sum could wrap."
            " Contribute a sample."
        )
    return exact_sum(records, manifest._terms.bound, workspace_for(records, backend))


def _check_worth_a_charge(records: Records, bound: float) -> None:
    """Refuse rows that look like a mistake, because a charge to the budget cannot be undone."""
    if not len(records):
        fault = "It has no rows. Check the table"
    elif excess_distorted(records, bound) > 0:
        fault = f"Most of its records are over twice as long as bound={bound:g}. Check their units"
    else:
        return
    raise InvalidValueError(
        f"{fault}, or pass force=True (--force) if that is meant. Nothing was charged."
    )
