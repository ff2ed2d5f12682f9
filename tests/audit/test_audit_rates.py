"""The audit's rates by group: whose decisions they are, their values and their intervals."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import spectral_arl as sa
from spectral_arl._audit.rates import group_table
from spectral_arl._audit.variables import Variable


def lender(rows=600, seed=0):
    """Noise, a rare outcome, a group, and a decision that flags 60% of it and 20% of the rest."""
    rng = np.random.default_rng(seed)
    s = rng.random(rows) < 0.5
    flagged = rng.random(rows) < np.where(s, 0.6, 0.2)
    return rng.normal(size=(rows, 1)), rng.random(rows) < 0.05, s, flagged


def gap(decisions, s):
    return abs(decisions[s].mean() - decisions[~s].mean())


def test_the_users_decisions_are_measured_and_a_constants_are_not():
    Z, y, s, flagged = lender()
    for report, whose in [
        (sa.audit(flagged * 1.0, y, s), "Z"),
        (sa.audit(Z, y, s, decisions=flagged), "decisions"),
        (sa.audit(Z, None, s, decisions=np.where(flagged, "deny", "approve")), "decisions"),
    ]:
        [found] = report.gaps
        assert (found.parity, found.decided_by) == (pytest.approx(gap(flagged, s)), whose)
        assert report.by_group[0].selection.gap.value == pytest.approx(found.parity)
    for report, message in [
        (sa.audit(np.column_stack([flagged, Z]), y, s), "pass decisions="),
        (sa.audit(Z, None, s, decisions=np.zeros(600)), "every row has the same one"),
    ]:
        assert report.gaps == report.by_group == ()
        assert message in str(report)


def test_with_test_rows_the_decisions_are_theirs():
    (Z, _, s, _), (new, _, other, flagged) = lender(100), lender(200, 1)
    report = sa.audit(Z, None, s, test=(new, None, other), decisions=flagged)
    assert report.gaps[0].parity == pytest.approx(gap(flagged, other))
    with pytest.raises(ValueError, match="decisions has 100 rows, but test Z, whose decisions"):
        sa.audit(Z, None, s, test=(new, None, other), decisions=flagged[:100])
    with pytest.raises(ValueError, match=r"like scores.*decisions=scores > 0\.5"):
        sa.audit(Z, None, s, decisions=Z[:, 0])
    with pytest.raises(ValueError, match="decisions must be one column; got 2"):
        sa.audit(Z, None, s, decisions=np.column_stack([s, s]))


def test_decisions_are_matched_to_the_classes_of_y():
    Z, _, s, flagged = lender(200)
    y = np.where(flagged, "yes", "no")
    for labels, decisions in [(y, y), (y, flagged), (flagged * 1.0, flagged)]:
        report = sa.audit(Z, labels, s, decisions=decisions)
        rates = [(g.true_positive_rate, g.false_positive_rate) for g in report.by_group[0].groups]
        assert [(a.value, b.value) for a, b in rates] == [(1, 0), (1, 0)]
        assert ("taken to predict Y = 'yes'" in str(report)) == (labels is y and decisions is not y)
    other = sa.audit(Z, y, s, decisions=np.where(flagged, "deny", "approve"))
    assert other.by_group[0].groups[0].true_positive_rate is None
    assert "are not classes of Y" in other.notes[1]


def test_the_rates_equal_fairlearns():
    fair = pytest.importorskip("fairlearn.metrics")
    Z, _, s, flagged = lender(900)
    y = np.random.default_rng(1).random(900) < 0.3 + 0.3 * flagged
    S = pd.DataFrame({"sex": np.where(s, "f", "m"), "site": np.tile(list("abc"), 300)})
    report = sa.audit(Z, y, S, decisions=flagged)
    names = ["selection_rate", "true_positive_rate", "false_positive_rate"]
    metrics = {name: getattr(fair, name) for name in [*names, "count"]}
    for table, columns in zip(report.by_group, (["sex"], ["site"], ["sex", "site"]), strict=True):
        frame = fair.MetricFrame(
            metrics=metrics, y_true=y, y_pred=flagged, sensitive_features=S[columns]
        )
        assert [g.group for g in table.groups] == [" & ".join(k) for k in frame.by_group.index]
        assert [g.rows for g in table.groups] == frame.by_group["count"].tolist()
        disparities = table.selection, table.true_positive, table.false_positive
        for name, found in zip(names, disparities, strict=True):
            rates = [getattr(g, name).value for g in table.groups]
            assert rates == pytest.approx(frame.by_group[name].tolist(), abs=1e-12)
            assert found.gap.value == pytest.approx(frame.difference()[name], abs=1e-12)
            assert found.ratio.value == pytest.approx(frame.ratio()[name], abs=1e-12)
    odds = fair.equalized_odds_difference(y, flagged, sensitive_features=S)
    assert report.gaps[-1].equalized_odds == pytest.approx(odds)


def test_a_tiny_group_is_marked_and_moves_no_gap():
    Z, _, s, flagged = lender()
    sex = np.where(s, "F", "M")
    sex[:3], flagged[:3] = "X", True
    report = sa.audit(Z, None, sex, decisions=flagged)
    assert [g.too_small for g in report.by_group[0].groups] == [False, False, True]
    assert report.gaps[0].parity == pytest.approx(gap(flagged[3:], s[3:]))
    assert f"1.000 ({0.025 ** (1 / 3):.3f} to 1.000)*" in str(report)
    json.dumps(report.to_dict(), allow_nan=False)
    alone = sa.audit(Z, None, sex == "X", decisions=flagged)
    assert (alone.gaps, alone.by_group[0].selection) == ((), None)
    assert "fewer than two of its groups" in alone.notes[-1]


@pytest.mark.parametrize("visits", [1, 6])
@pytest.mark.parametrize("truth", [(0.3, 0.5), (0.4, 0.4, 0.4, 0.4)])
def test_the_intervals_cover_the_truth(truth, visits):
    rng, covered, truth = np.random.default_rng(0), [], np.array(truth)
    person = np.repeat(np.arange(60 * len(truth)), visits)
    attribute = Variable.named("S", np.arange(len(truth)), person % len(truth))
    for _ in range(400):
        p = truth[np.arange(60 * len(truth)) % len(truth)]
        selected = rng.random(len(person)) < rng.beta(p, 1 - p)[person]
        table = group_table(attribute, selected, None, person, ("Y", "Z", 1))
        found = table.groups[0].selection_rate, table.selection.gap, table.selection.ratio
        values = truth[0], np.ptp(truth), truth.min() / truth.max()
        covered.append([f.low <= v <= f.high for f, v in zip(found, values, strict=True)])
    assert np.all(np.abs(np.mean(covered, axis=0) - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 400))


def test_auc_tells_a_useful_z_from_a_useless_one_where_accuracy_cannot():
    (Z, y, s, _), (new, outcome, other, _) = lender(), lender(seed=1)
    useless, useful = (
        sa.audit(Z[:, 0] + k * y, y, s, test=(new[:, 0] + k * outcome, outcome, other)).utility[0]
        for k in (0, 1.2)
    )
    assert abs(useful.score - useless.score) < 0.01
    assert useless.auc.high < 0.6 < useful.auc.low
    assert useful.auc.value == pytest.approx(roc_auc_score(outcome, new[:, 0] + 1.2 * outcome))
