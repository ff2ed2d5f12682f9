"""The audit, and the refinement that it checks."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import close

import spectral_arl as sa
from spectral_arl._audit import metrics
from spectral_arl._nonlinear.dependence import Dependence, draw_frequencies
from spectral_arl_backends import adapter_named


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
    assert report.verdict.endswith("So does radius.")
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


def test_the_gradient_of_the_dependence():
    rng = np.random.default_rng(0)
    Z, step = rng.normal(size=(2, 300, 2)) @ [[1, 0.5], [0, 2]] + 1
    dependence = Dependence(
        Z**2 + rng.normal(size=(300, 2)), rng.random(300), adapter_named("numpy")
    )
    frequencies = draw_frequencies(2, 300, rng) / 4

    def measure(Z):
        return dependence.measure(Z.astype("float32"), frequencies)

    slope = (measure(Z + 3e-3 * step).explained - measure(Z - 3e-3 * step).explained) / 6e-3
    assert np.sum(measure(Z).gradient * step) == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize("numeric", [False, True], ids=["classes", "number"])
@pytest.mark.parametrize("solver", ["linear", "nystrom"])
def test_refinement_hides_what_the_spectral_solution_leaks(solver, numeric, tmp_path):
    rng = np.random.default_rng(0)
    level, signal = rng.integers(0, 3, 3000), rng.normal(size=(3000, 2))
    s = level + 0.1 * rng.normal(size=3000) if numeric else level
    X = np.column_stack([signal * (0.2 + level[:, None]), signal + 2 * rng.normal(size=(3000, 2))])
    y = np.argmax(np.column_stack([signal, np.zeros(3000)]), axis=1)
    settings = (
        {"kernel": "linear"}
        if solver == "linear"
        else {"kernel": sa.RBF(0.02), "solver": sa.Nystrom(40)}
    )
    train, test = [v[:2000] for v in (X, y, s)], [v[2000:] for v in (X, y, s)]
    plain = sa.fit(*train, ridge=1e-3, **settings)
    refined = sa.fit(*train, ridge=1e-3, adversary="nonlinear", **settings)

    def recovered(encoder):
        report = sa.audit(encoder.transform(test[0]), None, test[2])
        return max((f.score - f.chance) / (1 - f.chance) for f in report.adversaries)

    assert recovered(plain) > 0.2
    assert recovered(refined) < recovered(plain) / 2
    assert refined.evaluate(*test).target_mse < 0.95
    assert refined.train.leakage < 1e-15
    Z = refined.transform(train[0])
    close(Z.T @ Z / 2000, np.eye(refined.n_components), 1e-8)
    refined.save(tmp_path / "model.npz")
    assert sa.load(tmp_path / "model.npz").adversary == refined.adversary != "linear"
    assert "measured, not proven" in repr(refined)
