"""The refinement against a nonlinear adversary."""

import numpy as np
import pytest
from support import close

import spectral_arl as sa
from spectral_arl._encoders.nonlinear.dependence import Dependence, draw_frequencies
from spectral_arl_backends import adapter_named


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
@pytest.mark.slow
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
    assert refined.evaluate(*test).target_mse < 0.9
    assert refined.train.leakage == pytest.approx(refined.evaluate(*train).leakage, abs=1e-10)
    assert refined.train.leakage < 0.02
    Z = refined.transform(train[0])
    close(Z.T @ Z / 2000, np.eye(refined.n_components), 1e-8)
    refined.save(tmp_path / "model.npz")
    assert sa.load(tmp_path / "model.npz").adversary == refined.adversary != "linear"
    assert "measured, not proven" in repr(refined)


def spread_by_group(rows=3000):
    """S shifts one column, and widens the only one that predicts Y."""
    rng = np.random.default_rng(0)
    s, noise = rng.integers(0, 2, rows), rng.normal(size=(3, rows))
    X = np.column_stack([noise[0] * (1 + 3 * s), s + noise[1]])
    return X, X[:, 0] + noise[2], s


@pytest.mark.parametrize("adversary", ["nonlinear", sa.Nonlinear(strength=30)])
def test_a_leak_that_remains_is_reported_and_a_real_correlation_is_removed(adversary):
    with pytest.warns(UserWarning, match="S from a nonlinear adversary: on validation rows"):
        encoder = sa.fit(*spread_by_group(), kernel="linear", adversary=adversary)
    assert encoder.train.leakage < 1e-15


def test_the_distance_of_a_number_from_its_middle_is_hidden_too():
    rng = np.random.default_rng(0)
    age, X = rng.uniform(20, 70, 3000), rng.normal(size=(3000, 3))
    X[:, 0] = np.abs(age - 45) / 7 + 0.2 * X[:, 0]
    y = X[:, 0] + X[:, 1]
    for adversary, low, high in (("linear", 0.5, 1), ("nonlinear", 0, 0.1)):
        Z = sa.fit(X, y, age, kernel="linear", adversary=adversary).transform(X)[:, 0]
        assert low <= abs(np.corrcoef(Z, np.abs(age - 45))[0, 1]) < high


def test_within_classes_even_chance_correlations_are_removed():
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(1000, 6)), rng.random(1000) < 0.5
    y = X[:, 0] > 1
    encoder = sa.fit(X, y, s, kernel="linear", adversary="nonlinear", criterion="equalized_odds")
    assert encoder.evaluate(X, y, s).leakage < 1e-15
