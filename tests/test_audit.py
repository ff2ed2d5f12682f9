"""The audit, and the refinement that it checks."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import spectral_arl as sa
from spectral_arl._audit import metrics


def scores(findings, attribute):
    return {f.model: f.score for f in findings if f.attribute == attribute}


def test_a_planted_nonlinear_leak_is_found():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2000, 3))
    S = {"xor": Z[:, 0] * Z[:, 1] > 0, "radius": Z[:, 0] ** 2 + rng.normal(size=2000)}
    report = sa.audit(Z, Z[:, 2] > 0, S)
    xor, radius = scores(report.adversaries, "xor"), scores(report.adversaries, "radius")
    assert abs(xor["linear"] - 0.5) < 0.06
    assert min(xor["boosted trees"], xor["neural network"]) > 0.95
    assert min(radius["boosted trees"], radius["neural network"]) > 0.7
    assert min(scores(report.utility, "Y").values()) > 0.97
    assert report.verdict.startswith("xor leaks")
    assert report.verdict.endswith("So does radius, radius (quartile).")
    assert str(report).splitlines()[-1] == report.verdict
    assert json.loads(json.dumps(report.to_dict()))["adversaries"][1]["significant"] is True


@pytest.mark.parametrize("seed", range(4))
def test_pure_noise_is_cleared(seed):
    rng = np.random.default_rng(seed)
    S = {
        "rare": rng.random(600) < 0.05,
        "site": rng.integers(0, 5, 600),
        "age": rng.normal(size=600),
    }
    report = sa.audit(rng.normal(size=(600, 2)), None, S, seed=seed)
    assert not report.leaks
    assert report.verdict.startswith("No leak found on 300 held-out rows")


def test_one_small_exposed_group_is_found():
    rng = np.random.default_rng(0)
    site = np.where(rng.random(1500) < 0.02, 12, rng.integers(0, 12, 1500))
    report = sa.audit((site == 12) + 0.05 * rng.normal(size=1500), None, site)
    assert max(f.score for f in report.adversaries) < 0.6
    assert "for class 12" in report.verdict


def test_gaps_and_rows_that_the_user_supplies():
    rng = np.random.default_rng(0)
    s = rng.integers(0, 2, 1000)
    z = rng.choice([-1.0, 1.0], 1000) + 2.0 * s * (rng.random(1000) < 0.5)
    y = np.where(rng.random(1000) < 0.9, z > 0, z < 0)
    report = sa.audit(np.sign(z[:400]), y[:400], s[:400], test=(np.sign(z[400:]), y[400:], s[400:]))
    chosen, y, s = z[400:] > 0, y[400:], s[400:]

    def gap(rows):
        return abs(chosen[rows & (s == 0)].mean() - chosen[rows & (s == 1)].mean())

    assert (report.train_rows, report.test_rows) == (400, 600)
    assert report.gaps[0].parity == pytest.approx(gap(y | ~y))
    assert report.gaps[0].equalized_odds == pytest.approx(max(gap(y), gap(~y)))
    assert report.utility[0].score == pytest.approx(np.mean(chosen == y))


def test_the_aucs_interval_covers_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        actual = (rng.random(300) < 0.3).astype(int)
        score = np.round(actual + rng.normal(size=300), 2)
        found = metrics.mean_auc(metrics.aucs(np.column_stack([-score, score]), actual))
        covered += abs(found.value - 0.76025) < 1.96 * found.error
    assert found.value == pytest.approx(roc_auc_score(actual, score))
    assert 368 <= covered <= 392


def test_refusals():
    Z, s = np.arange(100.0), np.arange(100) % 2
    for call, message in [
        (lambda: sa.audit(Z[:30], None, s[:30]), "at least 20 rows"),
        (lambda: sa.audit(Z, None, s[:50]), "S has 50 rows, but Z has 100"),
        (lambda: sa.audit(Z * np.nan, None, s), "contains NaN"),
        (lambda: sa.audit(Z, None, 0 * s), "S is constant"),
        (lambda: sa.audit(Z, None, s, test=(Z, None, s + 5)), "Spell them the same way"),
        (lambda: sa.audit(Z, s, s, test=(Z, s)), r"tuple \(Z, Y, S\)"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_number_leaks_where_its_mean_is_the_same_for_every_z():
    age = np.random.default_rng(0).uniform(20, 70, 1000)
    report = sa.audit(np.abs(age - 45).tolist(), None, {"age": age})
    assert report.verdict.startswith("age (quartile) leaks")
    assert max(scores(report.adversaries, "age").values()) < 0.15


def test_rows_that_are_coded_the_other_way_round_still_leak():
    s = np.arange(400) % 2
    Z = np.random.default_rng(0).normal(size=(400, 1)) + 3 * s[:, None]
    report = sa.audit(Z, None, s, test=(Z, None, 1 - s))
    assert report.leaks
    assert "coded the other way round" in report.verdict
