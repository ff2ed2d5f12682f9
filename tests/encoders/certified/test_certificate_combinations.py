"""The certificate's second bound, between the combinations of several attributes."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

import spectral_arl as sa
from spectral_arl._encoders.certified import build
from spectral_arl.sklearn import CertifiedClassifier

SEX, RACE = np.repeat(["f", "f", "m", "m"], 1000), np.repeat(["a", "b", "a", "b"], 1000)
APPROVED = np.concatenate([np.arange(1000) < count for count in (240, 760, 740, 220)])
S = {"sex": SEX, "race": RACE}
CERTIFIED = {"kernel": "linear", "adversary": sa.Certified(levels=3)}


def margin(variance, delta=0.05):
    return np.sqrt(np.log(1 / delta) * variance / 2)


def words(found):
    return " ".join(repr(found).split())


def people(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3))).add_prefix("x")
    S = pd.DataFrame({"sex": rng.choice(["f", "m"], rows), "race": rng.choice(["a", "b"], rows)})
    return X, (X.x0 + rng.normal(size=rows) > 0).rename("good"), S


def test_attributes_that_are_each_hidden_can_show_in_combination():
    certificate = sa.certify(APPROVED, S)
    found = certificate.combinations
    assert certificate.advantage == pytest.approx(0.02 + margin(2 / 2000))
    assert found.advantage == pytest.approx(0.54 + margin(2 / 1000))
    assert found.advantage == sa.certify(APPROVED, S).to_dict()["combinations"]["advantage"]
    assert (found.count, found.share, found.weakest) == (4, 1, ("sex & race", "f & b", "m & b"))
    assert "the bound is 0.595. It covers all 4 combinations" in words(certificate)
    assert "confidence 0.95, and both together with at least 0.9." in words(certificate)
    plain = certificate.to_dict()
    assert json.loads(json.dumps(plain)) == plain
    assert plain["combinations"]["statement"] in words(certificate)


def test_one_attribute_has_no_combinations():
    certificate = sa.certify(APPROVED, SEX)
    assert certificate.combinations is None is certificate.to_dict()["combinations"]
    assert "ombination" not in repr(certificate)


@pytest.mark.parametrize(("rows", "count"), [(99, 3), (100, 4)])
def test_a_combination_is_covered_from_100_rows(rows, count):
    keep = np.r_[:3000, 4000 - rows : 4000]
    found = sa.certify(keep % 2, {"sex": SEX[keep], "race": RACE[keep]}).combinations
    assert found.count == count
    if count == 3:
        assert found.counts == {"sex & race": {"f & a": 1000, "f & b": 1000, "m & a": 1000}}
        assert found.advantage == pytest.approx(margin(2 / 1000))
        assert "3 combinations, with 96.8% of the held-out rows. The others" in found.statement


def test_many_attributes_leave_no_combination_to_cover():
    rng = np.random.default_rng(0)
    certificate = sa.certify(rng.integers(2, size=5000), rng.integers(2, size=(5000, 70)))
    found = certificate.combinations
    assert (found.advantage, found.count, found.share) == (None, 0, 0)
    assert "are not covered: no two of them have 100 independent" in words(certificate)


def test_only_the_largest_of_very_many_combinations_are_compared():
    cell = np.repeat(np.arange(400), np.where(np.arange(400) < 256, 102, 100))
    found = sa.certify(np.arange(len(cell)) % 2, {"a": cell // 20, "b": cell % 20}).combinations
    assert (found.count, found.share) == (256, pytest.approx(256 * 102 / len(cell)))


def test_rows_of_one_person_count_once():
    person = np.arange(4000).repeat(3)
    repeated = sa.certify(APPROVED[person], {k: v[person] for k, v in S.items()}, groups=person)
    assert repeated.combinations.advantage == pytest.approx(0.54 + margin(2 / 1000))
    assert sa.certify(APPROVED, S, groups=np.arange(4000) // 20).combinations.advantage is None


def test_users_text_stays_text():
    certificate = sa.certify(APPROVED, {"s\x1bex": np.char.add(SEX, "\x1b\n"), "race": RACE})
    assert "\x1b" not in repr(certificate)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.filterwarnings("ignore:The certificate is too weak")
def test_the_bound_fails_no_more_often_than_it_says(copies):
    """Two combinations are near the threshold, so that the covered ones change between draws."""
    rng, rates, failures, counts = (
        np.random.default_rng(0),
        np.array([0.4, 0.6, 0.5, 0.3]),
        [],
        set(),
    )
    for _ in range(300):
        cell = rng.choice(4, 1000, p=[0.4, 0.4, 0.1, 0.1])
        person = np.arange(1000).repeat(copies)
        Z, S = (rng.random(1000) < rates[cell])[person], np.c_[cell // 2, cell % 2][person]
        found = sa.certify(Z, S, groups=person, confidence=0.6).combinations
        truth = np.ptp(rates[np.bincount(cell) >= 100])
        failures.append([truth > found.advantage, truth > found.advantage - margin(2 / 400, 0.4)])
        counts.add(found.count)
    sound, without_margin = np.sum(failures, axis=0).tolist()
    assert counts == {2, 3, 4}
    assert binomtest(sound, 300, 0.4, "greater").pvalue > 0.05
    assert without_margin > 2 * sound > 0


@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds", "equal_opportunity"])
def test_a_fit_and_later_rows_have_the_bound_in_each_class(criterion, tmp_path):
    encoder = sa.fit(*people(8000, 0), criterion=criterion, **CERTIFIED)
    X, y, S = people(4000, 1)
    subsets = {"demographic_parity": [y | ~y], "equalized_odds": [~y, y], "equal_opportunity": [y]}
    each = [sa.certify(encoder.transform(X[rows]), S[rows]) for rows in subsets[criterion]]
    later = encoder.certify(X, S, Y=y).combinations
    assert later.advantage == pytest.approx(max(c.combinations.advantage for c in each))
    for found in (later, encoder.certificate.combinations):
        assert (found.count, found.share) == (4 * len(each), 1)
    encoder.save(tmp_path / "model.npz")
    assert sa.load(tmp_path / "model.npz").certificate == encoder.certificate


def test_a_search_on_the_held_out_rows_widens_the_bound(monkeypatch):
    calls, original = [], build.make_certificate

    def recorded(*arguments):
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(build, "make_certificate", recorded)
    X, y, S = people(8000, 0)
    X["x0"] += S.sex == "m"
    sa.fit(X, y | (X.x0 > 1.5), S, kernel="linear", adversary=sa.Certified(max_advantage=0.25))
    found, levels, confidence, tried = calls[0]
    assert tried >= len(calls) > 1
    widened, alone = original(*calls[0]), original(found, levels, confidence)
    assert widened.advantage == alone.advantage
    assert widened.combinations == original(found, levels, 1 - 0.05 / tried).combinations
    assert widened.combinations.advantage > alone.combinations.advantage


def test_an_estimator_and_its_audit_show_the_bound(tmp_path):
    X, y, S = people(4000, 0)
    model = CertifiedClassifier(LogisticRegression(), adversary=sa.Certified(levels=3)).fit(
        X, y, sensitive_features=S
    )
    later = model.certify(*people(4000, 1)[::2])
    assert model.certificate_.combinations.count == later.combinations.count == 4
    sa.audit(X.x1[:100], None, S.sex[:100]).save(tmp_path / "audit.html", model=model)
    summary = (tmp_path / "audit.html").read_text(encoding="utf-8").partition("<details>")[0]
    assert model.certificate_.combinations.statement in summary


def test_the_commands_show_the_bound(cli):
    for name, seed in (("train.csv", 0), ("later.csv", 1)):
        pd.concat(people(4000, seed), axis=1).to_csv(name, index=False)
    roles = "--target", "good", "--sensitive", "sex", "--sensitive", "race"
    options = "--kernel", "linear", "--adversary", "any", "--levels", "3", "-o", "m.npz"
    assert "Between combinations of the attributes" in cli("fit", "train.csv", *roles, *options)
    found = json.loads(cli("certify", "m.npz", "later.csv", "--json"))["certificate"]
    assert "It covers all 4 combinations" in found["combinations"]["statement"]
