"""A number of S in narrow bins: the test for leaks there, and the rates of a decision."""

import json
from html import escape

import numpy as np
import pytest
from scipy.stats import binomtest

import spectral_arl as sa
from spectral_arl._audit.fine import narrow_bins
from spectral_arl._audit.rates import value_table
from spectral_arl._audit.variables import Variable
from spectral_arl._data.labels import Attribute

NAME = "<b>age\x1b"


def binned(values):
    return narrow_bins(Variable.named("age", None, np.asarray(values, float)))


def table_of(age, approved, units=None):
    units = np.arange(len(age)) if units is None else units
    return value_table(binned(age), approved, units, ("decisions", "decisions", True))


def zigzag(rows):
    """Every five years have the same mean, and no trend, so quartiles and a line see nothing."""
    rng = np.random.default_rng(0)
    age = rng.permutation(np.arange(rows) % 40 + 20)
    return rng, age, np.abs(age % 5 - 2) - 1.2


@pytest.fixture(scope="module")
def sawtooth():
    """Approval climbs by 63 points inside each quartile of age."""
    age = np.arange(8000) // 200 + 20
    approved = np.arange(8000) % 200 < 20 + 14 * (age % 10) + age // 10
    return age, approved, sa.audit(approved, None, {NAME: sa.Numeric(age)})


@pytest.mark.parametrize("shows_in", ["the mean", "the spread", "one column of many"])
def test_a_pattern_that_only_narrow_bins_show_is_a_leak(shows_in):
    rng, age, teeth = zigzag(3000)
    Z = rng.normal(size=(3000, 20 if shows_in == "one column of many" else 1))
    if shows_in == "the spread":
        Z[:, -1] *= np.exp(0.5 * teeth)
    else:
        Z[:, -1] += 0.5 * teeth
    report = sa.audit(Z, None, {"age": sa.Numeric(age)})
    assert {f.attribute for f in report.adversaries if f.significant} == {"age (fine)"}
    assert report.verdict.startswith("age (fine) leaks")
    assert "a pattern over narrow bins of age" in report.verdict


def test_the_verdict_names_a_pattern_that_is_plainer_than_the_trend(sawtooth):
    verdict = sawtooth[2].verdict
    assert verdict.startswith(f"{NAME} leaks")
    assert f"A pattern over narrow bins of {NAME} shows more plainly" in verdict


def test_a_pattern_that_is_fitted_to_noise_is_no_leak():
    rng, age, _ = zigzag(1200)
    report = sa.audit(rng.normal(size=(1200, 40)), None, {"age": sa.Numeric(age)})
    fine = [f for f in report.adversaries if f.attribute == "age (fine)"]
    assert [abs(f.score) < 0.12 for f in fine] == [True, True]
    assert not report.leaks


def test_the_rates_their_range_and_their_steps(sawtooth):
    age, approved, report = sawtooth
    rates = np.array([approved[age == year].mean() for year in range(20, 60)])
    (table,) = report.by_value
    assert report.by_group[0].selection.gap.low == 0
    assert [found.bin for found in table.bins] == [str(year) for year in range(20, 60)]
    assert [found.rate.value for found in table.bins] == pytest.approx(rates)
    assert [found.bin for found in table.bins if found.steps] == ["30", "40", "50"]
    assert table.range.value == pytest.approx(np.ptp(rates))
    k = np.abs(np.diff(rates)).argmax()
    assert table.step.value == pytest.approx(rates[k] - rates[k + 1])
    assert table.step.between in [("29", "30"), ("39", "40"), ("49", "50")]
    assert table.range.between == ("20", "59")
    for found in (table.range, table.step):
        assert found.significant
        assert 0.4 < found.low < 0.63 < found.high


def test_the_text_the_dict_and_the_page_show_them(sawtooth, tmp_path):
    report = sawtooth[2]
    (table,) = report.by_value
    report.save(tmp_path / "audit.html")
    page, printed = (tmp_path / "audit.html").read_text(encoding="utf-8"), str(report)
    for shown in (page, printed):
        assert f"Range: {100 * table.range.value:.1f} points" in shown
        assert f"Largest step: {100 * table.step.value:.1f} points" in shown
        assert "Steps beyond chance: 3 of 39." in shown
        assert all(f"{found.rate.value:.3f}" in shown for found in table.bins)
    assert f"In narrow bins of {escape(NAME)}" in page.partition("<details>")[0]
    assert "<b>" not in page
    assert "\x1b" not in printed
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert plain["by_value"][0]["step"]["value"] == table.step.value


def test_only_the_test_rows_are_binned_and_noise_is_not_flagged():
    rng, age, _ = zigzag(1600)
    Z, S = rng.normal(size=1600), sa.Numeric(age)
    test = Z[400:], None, S[400:]
    report = sa.audit(Z[:400], None, S[:400], test=test, decisions=Z[400:] > 0)
    assert sum(found.rate.rows for found in report.by_value[0].bins) == 1200
    assert str(report).count("Chance could explain it.") == 3  # range, step and headline


def test_a_value_has_its_own_bin_where_there_are_rows_enough():
    values = np.repeat([1, 2, 3, 4, 5, 6, 7, 8], [60, 40, 100, 500, 100, 70, 70, 99])
    assert binned(values).classes.tolist() == ["1 to 2", "3", "4", "5", "6 to 8"]
    assert binned(np.arange(499)) is None
    assert np.bincount(binned(np.arange(64_000) / 7).values).tolist() == [1000] * 64
    assert narrow_bins(Variable.named("site", np.arange(30), np.arange(6000) % 30)) is None
    age = Attribute("age", classes=np.arange(30), undeclared=np.arange(30))
    assert narrow_bins(Variable(age, np.arange(6000) % 30)).count == 30


def test_a_smooth_trend_has_a_range_but_no_step():
    age = np.arange(8000) // 200 + 20
    table = table_of(age, np.arange(8000) % 200 < 2 * age)
    assert (table.range.significant, table.step.significant) == (True, False)


def test_a_bin_of_few_people_is_left_out():
    rng, age, _ = zigzag(8000)
    approved = (rng.random(8000) < 0.2) | (age == 30)
    table = table_of(age, approved, np.where(age == 30, 8000, np.arange(8000)))
    assert [found.bin for found in table.bins if found.rate.too_small] == ["30"]
    assert table.range.value < 0.2
    assert table_of(age, approved, age) is None


@pytest.mark.parametrize(("rate", "copies"), [(0.5, 1), (0.02, 1), (0.3, 4)])
def test_equal_rates_are_flagged_in_at_most_1_table_of_100(rate, copies):
    rng, flagged = np.random.default_rng(0), 0
    person = np.arange(4000 // copies).repeat(copies)
    for _ in range(400):
        age, approved = rng.binomial(80, 0.5, 4000), rng.random(4000) < rate
        table = table_of(age[person], approved[person], person)
        flagged += table.range.significant or table.step.significant
    assert binomtest(flagged, 400, 0.01, "greater").pvalue > 0.05
