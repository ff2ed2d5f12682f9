"""Files of format version 1, which every later release must open. Never regenerate them.

They are one round between the sites "north" and "south", whose keys protect nothing. North has
contributed, and south has published its key. "south.message" came from a copy of south's folder.
"""

import shutil

import numpy as np
import pandas as pd
import pytest
from privacy_helpers import ROOT, needs_extra

import spectral_arl as sa
from spectral_arl.privacy import Manifest, Release, Schema, Site, View, aggregate

FIXTURES = ROOT / "tests" / "fixtures" / "privacy"
SCHEMA = Schema(
    View(
        ["age", "ward"],
        classes={"ward": ["a", "b"]},
        shift=50,
        scale=20,
        weight=0.7,
        kernel=sa.RBF(gamma=0.25),
        solver=sa.RandomFeatures(6),
        seed=1,
    ),
    View(classes=[0, 1], weight=0.6),
    View("sex", classes=["f", "m"], weight=0.6),
    adjacency="replace",
    rows_per_person=2,
)


def rows():
    j = np.arange(6000)
    X = pd.DataFrame({"age": 20.0 + j % 61, "ward": np.where(j % 2, "a", "b")})
    return X, (X["age"] > 50).to_numpy(int), np.where(j % 3, "f", "m")


@pytest.fixture
def saved(tmp_path):
    folder = shutil.copytree(FIXTURES, tmp_path / "saved")
    for path in folder.glob("*/*"):
        path.chmod(0o600)  # which git does not record
    return folder


def test_the_release_and_the_manifest_open():
    release, manifest = (
        Release.load(FIXTURES / "release.npz"),
        Manifest.load(FIXTURES / "manifest.json"),
    )
    assert release.schema == manifest.schema == SCHEMA
    assert release.round_id == manifest.round_id
    assert manifest.sites == ("north", "south")
    assert release.guarantee == manifest.guarantee
    assert str(release.guarantee) == (
        "epsilon=4, delta=1e-06 for replacing up to 2 rows, against the aggregator and 1 of 2 sites"
        " (masked protocol)"
    )
    X, y, _ = rows()
    assert release.count == pytest.approx(2 * len(X), rel=0.02)
    assert np.mean(release.frontier().encoder().predict(X) == y) > 0.9


def test_the_messages_still_add_up_to_the_release():
    needs_extra()
    release = aggregate(FIXTURES / "manifest.json", FIXTURES.glob("*.message"))
    np.testing.assert_array_equal(
        release.covariance, Release.load(FIXTURES / "release.npz").covariance
    )


def test_a_site_resends_what_its_ledger_holds(saved):
    needs_extra()
    north, manifest, out = Site(saved / "north"), saved / "manifest.json", saved / "out"
    assert (north.budget.epsilon, north.budget.delta, north.budget.rounds) == (5, 1e-6, 1)
    assert north.budget.spent == pytest.approx(4)
    assert north.trust([saved / "south" / "identity.json"]) == {
        "south": Site(saved / "south").fingerprint
    }
    north.publish_key(manifest, out=out)
    assert out.read_text() == (saved / "north.key").read_text()
    out.unlink()
    north.contribute(manifest, rows(), keys=saved.glob("*.key"), out=out)
    assert out.read_text() == (saved / "north.message").read_text()


def test_a_new_message_cancels_the_masks_of_a_saved_one(saved):
    needs_extra()
    manifest, out = saved / "manifest.json", saved / "out"
    Site(saved / "south").contribute(manifest, rows(), keys=saved.glob("*.key"), out=out)
    release = aggregate(manifest, [saved / "north.message", out])
    np.testing.assert_allclose(
        release.covariance, Release.load(saved / "release.npz").covariance, atol=0.005
    )
