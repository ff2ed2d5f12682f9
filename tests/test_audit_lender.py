"""The audit on a lender's tables: branches, whole-number scores, and decisions in words."""

import numpy as np
import pandas as pd
import pytest

import spectral_arl as sa


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("branches", "noise"), [(30, 1.0), (16, 0.01)])
def test_a_leak_within_branches_is_found(rng, branches, noise):
    branch = np.repeat(np.arange(branches), 50)
    s, z = rng.random(len(branch)) < 0.5, noise * rng.normal(size=len(branch))
    assert sa.audit(z + s, None, s, groups=branch).leaks
    assert (
        f"held-out rows from {branches // 2} groups" in sa.audit(z, None, s, groups=branch).verdict
    )


def test_equal_scores_of_different_people_are_no_copies(rng):
    s = rng.random(3000) < 0.5
    score = np.round(680 + 60 * rng.normal(size=3000) + 30 * s)
    report = sa.audit(score[:1500], None, s[:1500], test=(score[1500:], None, s[1500:]))
    assert report.leaks
    assert report.seen_rows == 0
    postcode = rng.integers(100, size=2000)
    s = (postcode % 2 == 0) ^ (rng.random(2000) < 0.05)
    assert sa.audit(rng.normal(size=100)[postcode], None, s, groups=np.arange(2000)).leaks


def test_decisions_in_words(rng):
    male, late = rng.random(2000) < 0.5, rng.random(2000) < 0.05
    approved = rng.random(2000) < np.where(male, 0.2, 0.1)
    ratio = approved[~male].mean() / approved[male].mean()
    words = np.where(approved, "approved", "declined")
    for report in (
        sa.audit(rng.normal(size=2000), None, male, decisions=words),
        sa.audit(pd.DataFrame({"decision": words}), None, male),
    ):
        ratios = {table.selected: table.selection.ratio.value for table in report.by_group}
        assert list(ratios) == ["approved", "declined"]
        assert ratios["approved"] == pytest.approx(ratio)
    for Z in (pd.DataFrame({"ok": np.where(approved, "Yes", "No")}), 2.0 * approved - 1):
        (table,) = sa.audit(Z, late, male).by_group
        assert table.selection.ratio.value == pytest.approx(ratio)
        assert table.groups[1].true_positive_rate.value == pytest.approx(
            approved[late & male].mean()
        )


def test_ages_are_compared_by_quartile_and_noise_is_no_headline(rng):
    z, age = rng.normal(size=1000), rng.integers(20, 70, 1000)
    report = sa.audit(z, None, {"age": age}, decisions=z > 0, seed=2**40)
    assert [len(table.groups) for table in report.by_group] == [4]
    assert "No gap is clearly above 0" in report._repr_html_()


@pytest.mark.parametrize("veterans", [0, 1])
def test_an_attribute_that_hardly_varies_is_skipped_with_a_note(rng, veterans):
    s = rng.random(400) < 0.5
    S = {"sex": s, "veteran": np.arange(400) < veterans}
    report = sa.audit(rng.normal(size=400) + 2 * s, None, S)
    assert report.verdict.startswith("sex leaks")
    assert "Not audited: 'veteran'" in report.notes[0]
