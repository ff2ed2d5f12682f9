"""How large the audit says that a finding is, and which gaps it leads with."""

import numpy as np
import pytest
from scipy.stats import binomtest

import spectral_arl as sa
from spectral_arl._audit.findings import recoveries
from spectral_arl._audit.rates import group_table, mean_gap
from spectral_arl._audit.results import Finding
from spectral_arl._audit.variables import Variable


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def finding(variable, predicted, rng):
    rows = np.arange(len(predicted))
    (found,) = recoveries({variable: {"linear": predicted}}, rows, rows, False, rng)
    return found


def table(sizes, selected):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    attribute = Variable.named("S", np.arange(len(sizes)), groups)
    return group_table(attribute, selected, None, np.arange(len(groups)), ("Y", "Z", 1))


def exactly(sizes, counts):
    return table(
        sizes, np.concatenate([np.arange(n) < k for n, k in zip(sizes, counts, strict=True)])
    )


@pytest.mark.parametrize(
    ("slope", "size"), [(0, None), (0.07, "slight"), (0.2, "moderate"), (0.5, "large")]
)
def test_a_leak_has_a_size(rng, slope, size):
    age = rng.normal(size=6000)
    assert (
        finding(Variable.named("age", None, age), slope * age + rng.normal(size=6000), rng).size
        == size
    )


def test_a_wholly_exposed_small_group_is_a_large_leak(rng):
    group = np.repeat([0, 1, 2], [1500, 1500, 7])
    predicted = rng.normal(size=(3007, 3)) + np.eye(3)[group] * [0.25, 0.25, 10]
    found = finding(Variable.named("g", np.arange(3), group), predicted, rng)
    assert found.score < 0.6
    assert (found.size, found.most_exposed) == ("large", (2, 1))


def test_a_slight_leak_of_a_part_does_not_hide_a_large_one_of_the_combination():
    part = Finding("a", "linear", "auc", 0.52, 0.51, 0.53, 0.5, True, size="slight")
    both = Finding(
        "a & b", "linear", "auc", 0.9, 0.89, 0.91, 0.5, True, derived_from=("a", "b"), size="large"
    )
    report = sa.Audit((part, both), (), (), 100, 100)
    assert report.verdict.startswith("a & b leaks, and the leak is large")
    assert report.verdict.endswith("So does a, with a slight leak.")
    assert report.to_dict()["leak_size"] == "large"


def test_a_gap_in_true_positive_rates_is_a_headline_and_two_floats_are_classes():
    sex, y = np.repeat([1.0, 2.0], 500), np.arange(1000) % 500 < 250
    chosen = np.concatenate([np.roll(np.arange(500) < 250, shift) for shift in (25, 75)])
    report = sa.audit(chosen, y, {"sex": sex})
    assert {f.metric for f in report.adversaries} == {"auc"}
    assert "Gap in selection rates: 0.0 points (within chance)." in str(report)
    assert (
        "Gap in true-positive rates: 20.0 points (large). The rate of Y = True is lower for sex = 2"
        " than for sex = 1"
    ) in str(report)


def test_a_small_group_leads_only_where_its_gap_is_the_clearest():
    noisy = exactly([2000, 2000, 21], [1000, 960, 15]).selection
    assert noisy.gap.value > 0.2
    assert (noisy.clearest.between, noisy.clearest.size) == ((1, 0), None)
    plain = exactly([2000, 2000, 21], [1000, 960, 0]).selection.clearest
    assert (plain.between[0], plain.size) == (2, "large")


@pytest.mark.parametrize(
    ("sizes", "reference"),
    [([5000, 99], 0), ([9000, 150], 0), ([5000, 150], 1), ([60, 40], 1), ([60, 25], 0)],
)
def test_the_reference_is_large_enough(sizes, reference):
    found = exactly(sizes, [sizes[0] // 4, sizes[1] // 2])
    assert {group.ratio.reference for group in found.groups} == {reference}


def test_equal_rates_are_seldom_flagged_though_their_ratios_are_often_low(rng):
    sizes, low, alarms = [600, 150, 120, 110, 40, 25], 0, np.zeros(3, int)
    groups = np.repeat(np.arange(6), sizes)
    attribute, rows = Variable.named("S", np.arange(6), groups), np.arange(len(groups))
    for _ in range(300):
        found = table(sizes, rng.random(len(groups)) < 0.2)
        low += any(group.ratio.value < 0.8 for group in found.groups)
        alarms += [
            any(group.ratio.flagged for group in found.groups),
            found.selection.clearest.significant,
            mean_gap(attribute, rng.normal(size=len(groups)), rows, 1).significant,
        ]
    assert low > 200
    assert binomtest(int(alarms.max()), 300, 0.05, "greater").pvalue > 0.05
