"""The audit on awkward columns: branches, whole-number scores, and decisions in words."""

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
    assert "Chance could explain it." in report._repr_html_()


@pytest.mark.parametrize("veterans", [0, 1])
def test_an_attribute_that_hardly_varies_is_skipped_with_a_note(rng, veterans):
    s = rng.random(400) < 0.5
    S = {"sex": s, "veteran": np.arange(400) < veterans}
    report = sa.audit(rng.normal(size=400) + 2 * s, None, S)
    assert report.verdict.startswith("sex leaks")
    assert "Not audited: 'veteran'" in report.notes[0]


def applicants(n=1200):
    rng = np.random.default_rng(0)
    score, sex = rng.normal(size=n), rng.choice(["f", "m"], n)
    return score, np.where(score + rng.normal(size=n) > 0, "approved", "denied"), sex


def test_yes_is_the_class_that_it_agrees_with_whatever_the_alphabet_says():
    score, y, sex = applicants()
    report = sa.audit(score, y, sex, decisions=score > 0)
    (table,) = report.by_group
    women = (sex == "f") & (y == "approved")
    assert (table.selected, table.groups[0].group) == ("approved", "f")
    assert table.groups[0].true_positive_rate.value == pytest.approx(np.mean(score[women] > 0))
    assert "A decision of True is taken to predict Y = 'approved'" in repr(report)
    unrelated = sa.audit(score, y, sex, decisions=np.arange(1200) % 2 == 0)
    assert unrelated.by_group[0].true_positive is None
    assert "do not clearly follow one" in repr(unrelated)


@pytest.mark.parametrize("form", [np.array, list, pd.Series, lambda z: pd.DataFrame({"z": z})])
def test_a_leak_in_the_last_bit_of_huge_integers(form):
    s = np.arange(200) % 2
    Z = (2**60 + s).tolist()
    assert sa.audit(form(Z), None, s).leaks
    assert sa.audit(form(Z[:99]), None, s[:99], test=(form(Z[99:]), None, s[99:])).leaks
    assert sa.leakage([[z] for z in Z], s) == pytest.approx(1)


def test_one_huge_code_hides_no_leak_and_signs_may_be_floats():
    s = np.arange(200) % 2
    assert sa.audit(np.r_[-(2**63), s[1:]], None, s).leaks
    assert sa.audit(np.r_[0, 2**60 + s[1:]], None, s).leaks
    assert "predict Y = 1.0" in repr(sa.audit(s, 2.0 * s - 1, s, decisions=s == 0))


def test_a_leak_far_from_zero_in_floats_and_in_a_file(cli):
    s = np.arange(200) % 2
    assert sa.audit(1e15 + s, None, s).leaks
    pd.DataFrame({"z": 2**60 + s, "s": s}).to_csv("t.csv", index=False)
    cli("audit", "t.csv", "--columns", "z", "--sensitive", "s", "--fail-on-leak", code=3)


def test_a_perfect_score_has_an_interval():
    y = np.arange(100) % 2
    report = sa.audit(y + np.linspace(0, 0.1, 100), y, y)
    kept, found = report.utility[0], report.adversaries[0]
    assert (kept.score, kept.low) == (1, pytest.approx(0.025 ** (1 / 50)))
    assert 0.8 < found.low <= 0.025 ** (1 / 25) < found.score == 1


def test_the_group_behind_the_largest_gap_is_shown():
    town = np.repeat([*(f"town {k}" for k in range(32)), "hamlet"], [50] * 32 + [25])
    decisions = (np.arange(len(town)) % 2 == 0) & (town != "hamlet")
    report = sa.audit(
        np.random.default_rng(0).normal(size=len(town)), None, town, decisions=decisions
    )
    assert "\nhamlet " in repr(report)
    assert ">hamlet</text>" in report._repr_html_().partition("What can be recovered")[0]


def test_crossed_names_cannot_be_confused():
    rng = np.random.default_rng(0)
    S = {"a": rng.choice(["x", "x & y"], 400), "b": rng.choice(["y & z", "z"], 400)}
    report = sa.audit(rng.normal(size=400), None, S, decisions=rng.random(400) < 0.5)
    assert len({group.group for group in report.by_group[-1].groups}) == 4


def test_an_audit_of_thousands_of_classes_is_refused_quickly():
    with pytest.raises(MemoryError, match="20,000 classes"):
        sa.audit(np.arange(200_000.0), None, sa.Classes(np.arange(200_000) % 20_000))
