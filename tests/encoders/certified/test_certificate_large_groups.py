"""The certificate's bound over its large groups, and its cost where the groups are very many."""

import json
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binomtest

import spectral_arl as sa
from spectral_arl._data.classes import joined_name
from spectral_arl._data.group_names import combination_names, spelled_out
from spectral_arl._encoders.certified.bound import make_certificate
from spectral_arl._encoders.certified.comparison import Comparison

pytestmark = pytest.mark.filterwarnings("ignore:The certificate is too weak")
RACE = np.repeat(["a", "b", "c", "tiny"], [2000, 1000, 500, 6])
Z = np.concatenate([np.arange(n) < k for n, k in [(2000, 1000), (1000, 540), (500, 230), (6, 6)]])


def test_the_large_groups_lead_and_the_advantage_stays_the_worst_case():
    with pytest.warns(UserWarning, match=r"only where groups are small.*0\.148.*'tiny' has only 6"):
        certificate = sa.certify(Z, {"race": RACE})
    large = certificate.large_groups
    assert certificate.advantage == 1
    assert large.advantage == pytest.approx(0.08 + np.sqrt(np.log(20) * (1 / 1000 + 1 / 500) / 2))
    assert (large.weakest, large.uncovered) == (("race", "b", "c"), {"race": {"tiny": 6}})
    assert repr(certificate).startswith("Certificate(large_groups=0.148, advantage=1.000,")
    assert "Not covered, for race: 6 of 'tiny'" in repr(certificate)
    assert json.loads(json.dumps(certificate.to_dict())) == certificate.to_dict()


def test_when_there_is_no_such_bound():
    assert sa.certify(Z[:-6], RACE[:-6]).large_groups is None
    assert sa.certify(Z, RACE == "tiny").large_groups is None
    classes, codes = np.unique(RACE, return_inverse=True)
    found = [Comparison("race", "", classes, codes, np.arange(len(Z)), None)]
    assert make_certificate(found, 1 * Z, 0.95).large_groups
    assert make_certificate(found, 1 * Z, 0.95, tried=2).large_groups is None


def test_a_lone_large_group_is_not_covered():
    found = sa.certify(Z, {"rare": RACE == "tiny", "coin": np.arange(len(Z)) % 2}).large_groups
    assert found.uncovered == {"rare": {"False": 3500, "True": 6}}


@pytest.mark.parametrize(("rows", "fewest"), [(3000, 100), (30_000, 300), (150_000, 1000)])
def test_a_group_is_large_by_its_independent_rows(rows, fewest):
    group = np.repeat([0, 1, 2], [rows - 2 * fewest + 1, fewest, fewest - 1])
    person = np.arange(rows).repeat(2)
    found = sa.certify(person % 2, group[person], groups=person).large_groups
    assert (found.fewest_rows, list(found.uncovered["S"])) == (fewest, ["2"])


@pytest.mark.parametrize("copies", [1, 3])
def test_the_bound_fails_no_more_often_than_it_says(copies):
    """Two groups are near the threshold, so that the covered ones change between draws."""
    rng, rates = np.random.default_rng(0), np.array([0.4, 0.6, 0.5, 0.3, 1.0])
    person, failures, left_out = np.arange(1000).repeat(copies), [], set()
    for _ in range(200):
        group = rng.choice(5, 1000, p=[0.39, 0.39, 0.1, 0.1, 0.02])
        Z = rng.random(1000) < rates[group]
        found = sa.certify(Z[person], group[person], groups=person, confidence=0.6).large_groups
        covered = np.flatnonzero(np.bincount(group) >= 100)
        truth, seen = np.ptp(rates[covered]), np.ptp([Z[group == g].mean() for g in covered])
        failures.append([truth > found.advantage, truth > seen])
        left_out.add(len(found.uncovered["S"]))
    sound, without_margin = np.sum(failures, axis=0).tolist()
    assert left_out == {1, 2, 3}
    assert binomtest(sound, 200, 0.4, "greater").pvalue > 0.05
    assert without_margin > 2 * sound > 0


def test_the_bound_is_saved_and_loaded(tmp_path):
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(2000, 2)), rng.choice(3, 2000, p=[0.5, 0.47, 0.03])
    encoder = sa.fit(X, X[:, 0] > 0, s, kernel="linear", adversary=sa.Certified(levels=2))
    encoder.save(tmp_path / "model.npz")
    assert encoder.certificate.large_groups.advantage < encoder.certificate.advantage
    assert sa.load(tmp_path / "model.npz").certificate == encoder.certificate


def test_the_pairs_equal_a_plain_version_where_people_are_in_several_groups():
    rng = np.random.default_rng(0)
    group, person, levels = (rng.integers(count, size=3000) for count in (5, 700, 6))
    shares = [np.bincount(person[group == g], minlength=700) / sum(group == g) for g in range(5)]
    H = [np.bincount(levels[group == g]) / sum(group == g) for g in range(5)]
    variances = {(a, b): np.sum((shares[a] + shares[b]) ** 2) for a, b in combinations(range(5), 2)}
    bounds = [
        np.abs(H[a] - H[b]).sum() / 2 + np.sqrt(np.log(20) * variance / 2)
        for (a, b), variance in variances.items()
    ]
    assert sa.certify(levels, group, groups=person).advantage == pytest.approx(max(bounds))
    found = Comparison("S", "", np.arange(5), group, np.arange(3000), person)
    assert found.largest_variance == pytest.approx(max(variances.values()))


@pytest.mark.parametrize("groups", [None, np.arange(60_000) // 3], ids=["rows", "people"])
def test_ten_thousand_groups_need_no_matrix_of_pairs(groups):
    sa.certify(Z, RACE)  # so that no import is counted
    tracemalloc.start()
    try:
        found = sa.certify(
            np.arange(60_000) % 7, sa.Classes(np.arange(60_000) % 10_000), groups=groups
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(found.by_group) == 9999
    assert peak < 30e6


def test_a_crossed_attribute_is_spelled_out():
    certificate = sa.certify(Z, sa.Crossed({"race": RACE, "sex": np.arange(len(Z)) % 2}))
    assert "a & 0" in certificate.counts["race & sex"]
    assert "3 of 'race = tiny, sex = 0'" in repr(certificate)
    assert "& 0" not in repr(certificate) and "& 1" not in repr(certificate)


@pytest.mark.parametrize("value", ["x & y", "'q'", '"q"', 'it\'s & "so"', "", "a\\&\n", "&", " x "])
def test_any_value_survives_being_spelled_out(value):
    assert spelled_out("a & b", joined_name([value, value])) == f"a = {value}, b = {value}"


def test_an_ampersand_of_the_users_own_is_no_combination():
    assert combination_names("Food & Drink", ["Bar & Grill", "Cafe"]) == {}
