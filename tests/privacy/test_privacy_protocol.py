"""Real rounds: what they release, and what they refuse."""

import base64
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from privacy_helpers import Round, edit, make_sites, needs_extra, sums_of, views
from scipy import stats

from spectral_arl.privacy import Manifest, Schema, Site, View, _crypto, _noise, aggregate, simulate

WIDE = Schema(View(40), View(20))
NO_ROWS = (np.zeros((0, 40)), np.zeros((0, 20)))


@pytest.fixture
def sites(tmp_path):
    needs_extra()
    return make_sites(tmp_path)


@pytest.fixture
def done(sites):
    finished = Round(sites)
    finished.run()
    return finished


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(_noise, "noise_share", lambda terms: 0)


def test_a_round_recovers_the_correlations(sites):
    release = Round(sites).run([views(30_000, 0), views(300, 1), views(0)])
    assert release.cca().score(*views(5000, 2)) == pytest.approx(1.6, abs=0.05)
    assert release.count != 30_300
    assert not release.guarantee.simulation
    assert "Privacy: epsilon=1, delta=1e-05 for adding or removing one row" in repr(release.cca())


@pytest.mark.parametrize("edges", [(0, 1), (200, 400), (600, 600)])
def test_without_noise_any_split_gives_the_same_total(sites, no_noise, edges):
    data = views(600)
    parts = list(zip(*(np.split(view, edges) for view in data), strict=True))
    np.testing.assert_array_equal(Round(sites).run(parts)._total, sums_of(data))


def test_messages_and_incomplete_sums_look_uniform(sites, no_noise, monkeypatch):
    def p_values():
        silent = Round(sites, schema=WIDE)
        silent.run([NO_ROWS] * 3)
        a, b, c = silent.words()
        counts = (
            np.bincount(w.view("uint8"), minlength=256) for w in (a, b, c, a + b, a + c, b + c)
        )
        return [stats.chisquare(count).pvalue for count in counts]

    assert min(p_values()) > 1e-8
    mask = _crypto.pair_mask
    monkeypatch.setattr(_crypto, "pair_mask", lambda *args: mask(*args) >> np.uint64(8))
    assert max(p_values()) < 1e-8


@pytest.mark.parametrize("delta", [1e-5, 0])
def test_the_real_protocol_and_its_simulation_have_the_same_noise(sites, delta):
    real = Round(sites, schema=WIDE, delta=delta).run([NO_ROWS] * 3)

    def simulated(protocol):
        runs = (simulate([NO_ROWS] * 3, delta=delta, protocol=protocol, seed=s) for s in range(9))
        return np.concatenate([release._total for release in runs])

    assert real.guarantee == replace(
        simulate([NO_ROWS] * 3, delta=delta).guarantee, simulation=False
    )
    assert stats.ks_2samp(real._total, simulated("masked")).pvalue > 1e-7
    assert real._total.std() / simulated("masked").std() == pytest.approx(1, abs=0.13)
    assert real._total.std() / simulated("conventional").std() != pytest.approx(1, abs=0.13)


def test_rounds_differ_whatever_numpys_seed(tmp_path, monkeypatch):
    needs_extra()
    sites = make_sites(tmp_path, epsilon=10)

    def two_rounds():
        for _ in range(2):
            np.random.seed(0)  # noqa: NPY002
            yield Round(sites).run()._total

    assert not np.any(np.equal(*two_rounds()))
    legacy = np.random.normal
    monkeypatch.setattr(_noise, "sample", lambda _, scale, n: legacy(0, scale, n).astype("int64"))
    assert np.all(np.equal(*two_rounds()))


def test_a_retry_is_identical_and_free(done):
    before = done.keys[0].read_bytes(), done.messages[0].read_bytes(), done.sites[0].budget
    done.keys[0].unlink()
    done.messages[0].unlink()
    done.publish().contribute(0)
    assert before == (
        done.keys[0].read_bytes(),
        done.messages[0].read_bytes(),
        done.sites[0].budget,
    )
    with pytest.warns(UserWarning, match="'north' has already contributed other rows"):
        done.contribute(0, views(51))
    assert done.messages[0].read_bytes() == before[1]


def flip_a_bit(done):
    payload = bytearray(base64.b64decode(json.loads(done.messages[1].read_text())["payload"]))
    payload[0] ^= 1
    edit(done.messages[1], payload=base64.b64encode(payload).decode())


def replay(done):
    other = Round(done.sites)
    other.run()
    shutil.copy(other.messages[1], done.messages[1])


FAULTS = {
    "is missing": lambda r: r.messages.pop(1),
    "duplicate": lambda r: r.messages.append(r.messages[1]),
    "altered": flip_a_bit,
    "replay from round": replay,
    "truncated": lambda r: r.messages[1].write_bytes(r.messages[1].read_bytes()[:40]),
    "oversized": lambda r: r.messages[1].write_bytes(r.messages[1].read_bytes() + b" " * 5000),
    "made by someone else": lambda r: edit(r.messages[1], signed_by=r.sites[0]),
    "different manifest": lambda r: edit(r.messages[1], r.sites[1], manifest="0" * 64),
    "different round keys": lambda r: edit(r.messages[1], r.sites[1], keys="0" * 64),
    "payload has 3 bytes": lambda r: edit(r.messages[1], r.sites[1], payload="AAAA"),
    "did not follow": lambda r: edit(r.messages[1], r.sites[1], payload="A" * 224),
    "Upgrade": lambda r: edit(r.messages[1], version=2),
    "of the kind 'round key'": lambda r: shutil.copy(r.keys[1], r.messages[1]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_message_is_refused_with_its_site_and_cause(done, cause):
    FAULTS[cause](done)
    with pytest.raises(ValueError, match=cause) as caught:
        done.aggregate()
    assert "'south'" in str(caught.value)


def test_a_message_from_outside_the_roster(done):
    edit(done.messages[1], site="east")
    with pytest.raises(ValueError, match=r"'east'.*not in the manifest"):
        done.aggregate()


def test_the_aggregator_cannot_relabel_a_release(done):
    path = done.folder / "manifest.json"
    edit(path, terms=json.loads(path.read_text())["terms"] | {"epsilon": 0.1})
    with pytest.raises(ValueError, match="different manifest"):
        aggregate(path, done.messages)
    with pytest.raises(ValueError, match="Site 'north': It has agreed to a different manifest"):
        done.sites[0].publish_key(path, out=done.keys[0])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda r: r.keys.pop(1), "round key of site 'south' is missing"),
        (lambda r: edit(r.keys[1], key="1" * 64), "'south'.*altered"),
        (lambda r: edit(r.keys[1], r.sites[1], key="0" * 64), "site 'south' is unusable"),
        (lambda r: edit(r.keys[0], r.sites[0], key="1" * 64), "does not hold the round key"),
    ],
)
def test_bad_round_keys_cost_nothing(sites, fault, message):
    begun = Round(sites).publish()
    fault(begun)
    with pytest.raises(ValueError, match=f"Site 'north': .*{message}"):
        begun.contribute(0)
    assert sites[0].budget.rounds == 0
    assert not begun.messages[0].exists()


def test_the_same_round_with_other_keys_is_refused(done):
    edit(done.keys[1], done.sites[1], key=_crypto.new_round_key()[1].hex())
    with pytest.raises(ValueError, match=r"Site 'north': .* with other round keys"):
        done.contribute(0)


def test_bad_rows_cost_nothing(sites, monkeypatch):
    begun = Round(sites).publish()
    with pytest.raises(ValueError, match="Site 'west': The columns of X differ"):
        begun.contribute(2, views(5)[::-1])
    monkeypatch.setattr(Manifest, "_most_rows", 4)
    with pytest.raises(ValueError, match=r"Site 'west': .* could wrap"):
        begun.contribute(2, views(5))
    assert sites[2].budget.rounds == 0


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"colluders": 2}, "colluders=1, but this site requires 2"),
        ({"rows_per_person": 3}, "rows_per_person=1, but this site requires 3"),
        ({"adjacency": "replace"}, "adjacency='add_remove', but this site requires 'replace'"),
        ({"epsilon": 0.5}, "budget does not cover"),
        ({"delta": 1e-9, "epsilon": 1}, "budget does not cover"),
        ({"delta": 0}, "budget has delta=0"),
    ],
)
def test_a_site_holds_a_manifest_to_its_own_limits(tmp_path, limits, message):
    needs_extra()
    with pytest.raises(ValueError, match=f"Site 'north': .*{message}"):
        Round(make_sites(tmp_path, **limits)).publish()


def test_trust_in_a_wrong_key_can_be_taken_back(sites, tmp_path):
    wrong = Site.create(tmp_path / "wrong", name="west", epsilon=1, delta=1e-5)
    sites[0].distrust("west")
    with pytest.raises(ValueError, match="does not trust the manifest's site 'west'"):
        Round(sites).publish()
    sites[0].trust([wrong.identity])
    sites[0].distrust("west")
    assert sites[0].trust([sites[2].identity]) == {"west": sites[2].fingerprint}
    Round(sites).publish()
    with pytest.raises(ValueError, match="'north' is not among the other sites"):
        sites[0].distrust("north")


def test_a_site_works_only_with_sites_that_it_trusts(sites, tmp_path):
    impostor = Site.create(tmp_path / "impostor", name="west", epsilon=1, delta=1e-5)
    with pytest.raises(
        ValueError, match="Site 'north': It does not trust the manifest's site 'west'"
    ):
        Round([*sites[:2], impostor]).publish()
    with pytest.raises(ValueError, match="already trusts another key for site 'west'"):
        sites[0].trust([impostor.identity])
    with pytest.raises(ValueError, match="does not list its identity"):
        impostor.publish_key(Round(sites).manifest, out=tmp_path / "key")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": -1}, "epsilon must be"),
        ({"delta": 2}, "delta must be"),
        ({"bound": -1}, "bound must be"),
        ({"colluders": 3}, "none of the 3 sites honest"),
        ({"epsilon": 1e9}, "too little noise"),
        ({"epsilon": 1e-4, "delta": 0, "schema": Schema(View(5000), View(1))}, "overflow"),
    ],
)
def test_bad_terms_are_refused_by_the_writer_and_by_each_site(sites, settings, message):
    with pytest.raises(ValueError, match=message):
        Round(sites, **settings)
    if "schema" not in settings:
        path = Round(sites).folder / "manifest.json"
        edit(path, terms=json.loads(path.read_text())["terms"] | settings)
        with pytest.raises(ValueError, match=f"Site 'north': .*{message}"):
            sites[0].publish_key(path, out=path.with_name("key"))


def test_a_roster_has_distinct_sites(sites):
    with pytest.raises(ValueError, match="share a name or a key"):
        Round([*sites, sites[0]])
    with pytest.raises(ValueError, match="2 sites or more"):
        Round(sites[:1])


def test_clipping_rate(sites):
    z = np.outer([0, 0.5, 1, 1.01, 50], np.ones(5) / 5**0.5)
    assert Round(sites).manifest.clipping_rate((z[:, :3], z[:, 3:])) == 2 / 5
