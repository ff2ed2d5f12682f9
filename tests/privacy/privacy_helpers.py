"""Rows, and real rounds in a temporary folder."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from spectral_arl.privacy import Manifest, Schema, Site, View, _documents, _exchange, aggregate
from spectral_arl.privacy._guarantee import Terms
from spectral_arl.privacy._records import Records
from spectral_arl.privacy._sums import exact_sum, workspace_for

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("SPECTRAL_ARL_DATA", ROOT.parent / "shared" / "data"))
NAMES = ("north", "south", "west")
SCHEMA = Schema(View(3), View(2))


def needs_extra():
    pytest.importorskip("cryptography")
    pytest.importorskip("opendp")


def views(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0, 0.2, (count, 3))
    return X, X[:, :2] + rng.normal(0, 0.15, (count, 2))


def terms(width=2, *, schema=None, protocol="masked", sites=10, colluders=1, **settings):
    settings = {"epsilon": 1, "delta": 1e-5, "bound": 1} | settings
    unit = {key: settings.pop(key) for key in ("adjacency", "rows_per_person") if key in settings}
    schema = schema or Schema(View(width - 1), View(1), **unit)
    return Terms(schema, protocol=protocol, sites=sites, colluders=colluders, **settings)


def sums_of(data, schema=SCHEMA, bound=1.0, backend=None):
    records = Records(schema, data)
    return exact_sum(records, bound, workspace_for(records, backend))


def sum_of_records(z):
    z = np.atleast_2d(z)
    return sums_of((z[:, :-1], z[:, -1:]), Schema(View(z.shape[1] - 1), View(1)))


def make_sites(folder, **limits):
    limits = {"epsilon": 3, "delta": 1e-5} | limits
    sites = [Site.create(folder / name, name=name, **limits) for name in NAMES]
    for site in sites:
        site.trust([other.identity for other in sites])
    return sites


class Round:
    """A manifest among `sites`, whose files go in a folder of their own."""

    def __init__(self, sites, **settings):
        settings = {"schema": SCHEMA, "epsilon": 1, "delta": 1e-5} | settings
        self.sites = sites
        self.manifest = Manifest.create([site.identity for site in sites], **settings)
        self.folder = sites[0].identity.parents[1] / self.manifest.round_id
        self.folder.mkdir()
        self.manifest.save(self.folder / "manifest.json")
        # Numbered, so that an error cannot seem to name a site by naming its file.
        self.keys = [self.folder / f"{j}.key" for j in range(len(sites))]
        self.messages = [self.folder / f"{j}.message" for j in range(len(sites))]

    def publish(self):
        for site, key in zip(self.sites, self.keys, strict=True):
            site.publish_key(self.manifest, out=key)
        return self

    def contribute(self, j, data=None, force=True):
        data = views(50, j) if data is None else data
        files = {"keys": self.keys, "out": self.messages[j]}
        self.sites[j].contribute(self.manifest, data, force=force, **files)

    def run(self, parts=(None, None, None)):
        self.publish()
        for j, data in enumerate(parts):
            self.contribute(j, data)
        return self.aggregate()

    def aggregate(self):
        return aggregate(self.manifest, self.messages)

    def words(self):
        found = _exchange.read_messages(self.manifest, self.messages)
        return [message.words for message in found.values()]


def edit(path, signed_by=None, **changes):
    """Change a file. With `signed_by`, it is that site itself that misbehaves."""
    tree = json.loads(path.read_text()) | changes
    if signed_by is None:
        path.write_bytes(_documents.encode(tree))
    else:
        del tree["signature"]
        path.write_bytes(signed_by._signer.signed(tree["kind"], tree))
