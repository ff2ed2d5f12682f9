"""The bound is the stated one, and fails no more often than its confidence allows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import spectral_arl as sa
from benchmarks.simulations import CASES, CONTROLS, FRAMES, simulate

Z = np.repeat([0.0, 1, 2, 0, 1, 2], [500, 300, 200, 1200, 1000, 800])
S = np.repeat(["f", "m"], [1000, 3000])


def margin(variance, delta=0.05):
    return np.sqrt(np.log(1 / delta) * variance / 2)


def test_the_formula():
    certificate = sa.certify(Z, {"sex": S})
    assert certificate.advantage == pytest.approx(0.1 + margin(1 / 1000 + 1 / 3000))
    assert (certificate.counts, certificate.levels) == ({"sex": {"f": 1000, "m": 3000}}, 3)
    assert sa.certify(Z, S, confidence=0.999).advantage == pytest.approx(
        0.1 + margin(4 / 3000, 1e-3)
    )
    person = np.arange(4000) % 1000  # each has one row of f, and three of m
    assert sa.certify(Z, S, groups=person).advantage == pytest.approx(0.1 + margin(1000 * 0.002**2))
    assert "advantage=0.145" in repr(certificate)


def test_the_limits_are_attained_by_the_worst_adversary():
    """With the mass `a` of each group on a value of its own, and the rest on a shared one."""
    values, group = np.repeat([0, 1, 1, 2], [200, 800, 800, 200]), np.repeat([0, 1], 1000)
    certificate = sa.certify(values, group, confidence=1e-12)
    assert certificate.auc == pytest.approx(roc_auc_score(group, values))
    assert certificate.accuracy == pytest.approx(np.mean((values == 2) == group))
    assert certificate.parity_gap == pytest.approx(0.2)


@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        lambda z: np.c_[z // 2, z % 2],
        lambda z: pd.DataFrame({"grade": np.array([*"abc"])[z.astype(int)]}),
    ],
)
def test_z_in_any_form(form, xp):
    expected = sa.certify(Z, S)
    assert sa.certify(form(Z), S) == sa.certify(xp(np.where(Z, Z, -0.0), "float32"), S) == expected


def test_a_continuous_z_gets_one():
    with pytest.warns(UserWarning, match="too weak.*Z takes 4,000 values on 4,000 rows"):
        assert sa.certify(np.random.default_rng(0).normal(size=(4000, 2)), S).advantage == 1


def test_the_worst_attribute_sets_the_bound():
    coin = np.arange(4000) % 2
    both = sa.certify(Z, {"coin": coin, "sex": S, "constant": 0 * coin})
    assert (both.advantage, both.weakest) == (sa.certify(Z, S).advantage, ("sex", "f", "m"))
    with pytest.warns(UserWarning, match="Z differs between"):
        assert sa.certify(coin == (S == "f"), sa.Crossed({"coin": coin, "sex": S})).advantage == 1


def test_refusals():
    for arguments, message in [
        ((Z[:9], S), "S has 4000 rows, but Z has 9"),
        ((np.where(Z, Z, np.nan), S), "Z contains NaN at row 0"),
        ((Z, S == "x"), "S is constant"),
        ((Z[:0], S[:0]), "Z has no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.certify(*arguments)


def fails_too_often(name, case):
    bound, truth = simulate(case, 400 if "`certify`," in name or "groups=" in name else 40).T
    assert len(bound) > 30
    return binomtest(int(np.sum(truth > bound)), len(bound), 0.05, "greater").pvalue < 0.05


@pytest.mark.parametrize(("name", "case"), CASES.items(), ids=CASES)
@pytest.mark.slow
def test_the_bound_fails_no_more_often_than_it_says(name, case):
    assert not fails_too_often(name, case)


@pytest.mark.parametrize(("name", "case"), CONTROLS.items(), ids=CONTROLS)
@pytest.mark.slow
def test_that_test_catches_an_unsound_certificate(name, case):
    assert fails_too_often(name, case)


@pytest.mark.parametrize("case", FRAMES.values(), ids=FRAMES)
@pytest.mark.slow
def test_the_bound_holds_for_a_table(case):
    pytest.importorskip("pyarrow")
    ((bound, truth),) = simulate(case, 1)
    assert truth < bound < 1
