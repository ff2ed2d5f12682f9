"""The audit's adversaries: the leaks that they find, and the noise that they clear."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

import spectral_arl as sa
from spectral_arl._audit.permutation import Statistics, permutation_test
from spectral_arl._audit.sample import read_sample
from spectral_arl._audit.split import split_rows
from spectral_arl._probes import metrics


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
    assert report.verdict.startswith("xor leaks, and the leak is large")
    assert report.verdict.endswith("So does radius, radius (quartile), with a large leak.")
    assert str(report).splitlines()[-1] == report.verdict
    assert json.loads(json.dumps(report.to_dict()))["adversaries"][1]["significant"] is True


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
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


def draw(rows, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(rows, columns)), rng.random(rows) < 0.5


def best(report):
    return max(f.score for f in report.adversaries)


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_leak_of_a_combination_alone_is_found(names):
    rng = np.random.default_rng(0)
    S = {name: rng.integers(0, 2, 240) for name in names}
    report = sa.audit(sum(S.values()) % 2, None, S)
    assert report.verdict.startswith(f"{' & '.join(names)} leaks")
    assert {f.derived_from for f in report.adversaries if f.significant} == {tuple(names)}


@pytest.mark.parametrize(("size", "wild"), [(3e-3, 0), (1e-8, 0), (3e-3, 1e20)])
def test_a_leak_in_a_thin_direction_is_found(size, wild):
    _, Z, s = draw(400)
    Z[:, 1] = Z[:, 0] + size * s
    Z[:4, 0] += wild
    assert scores(sa.audit(Z, None, s).adversaries, "S")["linear"] > 0.97


def test_rounding_is_not_enlarged_into_a_leak():
    _, Z, s = draw(400)
    total = (Z[:, 0] + 1e3 * s) - 1e3 * s  # Z[:, 0], rounded more coarsely in one group
    assert not sa.audit(np.column_stack([Z[:, 0], total]), None, s).leaks


@pytest.mark.parametrize(("wild", "count"), [(1e20, 1), (-1.7e308, 6), (999999, 40)])
def test_wild_cells_hide_no_leak(wild, count):
    _, Z, s = draw(400)
    Z[:, 0] += 2 * s
    Z[:count, 0] = wild
    report = sa.audit(Z, None, s)
    assert report.leaks
    assert best(report) > 0.85


def test_a_leak_on_a_few_rows_is_found_though_the_auc_is_at_chance():
    _, Z, s = draw(2000)
    Z[:60, 0] += np.where(s[:60], 5, -5)
    report = sa.audit(Z, None, s)
    assert report.leaks
    assert best(report) < 0.56
    assert "leaks on some rows" in str(report)
    assert "other way round" not in report.verdict


def test_whole_numbers_are_tried_as_classes_and_as_a_number():
    rng, Z, _ = draw(600, 1)
    age = rng.integers(20, 70, 600)
    report = sa.audit(0.3 * (age - 45) / 14.4 + 0.954 * Z[:, 0], None, {"age": age})
    assert report.verdict.startswith("age (number) leaks")
    assert {f.attribute for f in report.adversaries} == {
        "age",
        "age (number)",
        "age (quartile)",
        "age (fine)",
    }


def test_floats_are_tried_as_classes_unless_they_are_declared():
    code = np.random.default_rng(0).integers(0, 8, 240).astype(float)
    assert sa.audit(code % 2, None, code).verdict.startswith("S (classes) leaks")
    declared = sa.audit(code % 2, None, sa.Numeric(code))
    assert {f.attribute for f in declared.adversaries} == {"S", "S (quartile)"}


@pytest.mark.parametrize("shift", [0, 20])
def test_stray_rows_move_neither_the_auc_nor_the_room_that_is_left(shift):
    _, Z, s = draw(600)
    sex = np.where(s, "F", "M").astype("U5")
    sex[:2] = "Other"
    report = sa.audit(Z + shift * s[:, None], None, sex)
    assert "had under 10 independent rows to score on: 'Other'" in report.notes[0]
    if shift:
        assert min(f.score for f in report.adversaries) > 0.99
    else:  # the interval of two classes of 150, at any score
        assert all(0.11 < f.high - f.low < 0.14 for f in report.adversaries)
        assert float(report.verdict.partition("up to ")[2][:5]) > 0.56


def test_a_rare_class_does_not_dilute_the_leak_of_the_others():
    _, Z, s = draw(1000, 1)
    sex = np.where(np.arange(1000) < 24, "Other", np.where(s, "F", "M"))
    assert min(f.score for f in sa.audit(Z + 20 * s[:, None], None, sex).adversaries) > 0.97


def test_ctrl_c_in_the_network_stops_the_audit(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupted)
    _, Z, s = draw(100)
    with pytest.raises(KeyboardInterrupt):
        sa.audit(Z, None, s)


def test_the_permutation_test_agrees_with_fishers_on_a_rare_flag_and_a_small_group():
    from scipy.stats import hypergeom

    member = 1 * (np.arange(200) < 8)
    for shared in (1, 2, 3):
        flag = 1.0 * np.isin(np.arange(200), np.arange(8 - shared, 14 - shared))
        statistics = Statistics([np.column_stack([1 - flag, flag])], member)
        [[found]] = permutation_test([statistics], False, np.random.default_rng(0))
        exact = hypergeom.sf(shared - 1, 200, 8, 6)
        assert abs(found.p_value - exact) < 3 * np.sqrt(exact / 2000) + 1 / 2000


def test_p_values_are_uniform_however_many_statistics_there_are():
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        labels = rng.permutation(np.repeat([0, 1, 2], [30, 8, 2]))
        attributes = [
            Statistics(list(rng.random((2, 40, 3)).round(1)), labels),
            Statistics([rng.standard_cauchy(40)], rng.lognormal(size=40)),
        ]
        outcomes = permutation_test(attributes, True, rng)
        found.append(min(o.p_value for each in outcomes for o in each))
    for level in (0.1, 0.5):
        error = np.sqrt(level * (1 - level) / 150)
        assert abs(np.mean(np.array(found) <= level) - level) < 3 * error


def test_a_small_group_is_halved_and_never_refused():
    _, Z, _ = draw(160)
    s = np.arange(160) < 2
    assert not any(sa.audit(Z, None, s, seed=seed).leaks for seed in range(6))


def test_a_value_that_a_small_group_shares_is_a_leak():
    _, Z, _ = draw(160, 1)
    s = np.arange(160) < 8
    assert sa.audit(np.where(s, -999, Z[:, 0]), None, s).leaks


def test_rows_of_one_person_count_once():
    rng, centres, s = draw(60, 4)
    person = np.repeat(np.arange(60), 8)
    Z, s = centres[person] + 0.05 * rng.normal(size=(480, 4)), s[person]
    assert best(sa.audit(Z, None, s)) > 0.95
    report = sa.audit(Z, None, s, groups=person)
    assert (report.leaks, report.test_groups) == (False, 30)
    assert min(f.high - f.low for f in report.adversaries) > 0.35  # for 240 rows it would be 0.15
    assert sa.audit(Z + 2 * s[:, None], None, s, groups=person).leaks

    first, second = ((Z[rows], None, s[rows]) for rows in (slice(240), slice(240, None)))
    given = sa.audit(*first, test=second, groups=(person[:240], person[240:]))
    assert (given.leaks, given.test_groups) == (False, 30)
    for groups, message in [
        (person[:240], r"groups=\(those of Z, those of test Z\)"),
        ((person[:240], person[232:472]), "The groups 29 have rows in both"),
        ((person[:240], person[:9]), "groups has 9 rows, but test Z has 240"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            sa.audit(*first, test=second, groups=groups)
    with pytest.raises(ValueError, match=r"at least 5 groups.*goes in S"):
        sa.audit(Z, None, s, groups=s)


@pytest.mark.parametrize("times", [4, 12])
def test_recognising_a_copy_is_reported_apart_from_a_leak(times):
    _, Z, s = draw(60 if times > 4 else 150, 1)
    Z, s = (np.repeat(v, times, axis=0) for v in (Z, s))
    report = sa.audit(Z, None, s)
    assert not report.leaks
    assert [(f.score, f.significant) for f in report.recognition] == [(1.0, True)]
    assert "recognises its copies" in report.verdict
    assert sa.audit(Z + 9 * s[:, None], None, s).leaks


def test_test_rows_that_were_seen_are_left_out():
    _, Z, s = draw(300)
    report = sa.audit(Z[:200], None, s[:200], test=(Z[80:], None, s[80:]))
    assert (report.leaks, report.test_rows, report.seen_rows) == (False, 220, 120)
    assert report.recognition[0].significant
    same = sa.audit(Z, None, s, test=(Z, None, s))
    assert "may be only their memory" in same.notes[0]


def test_levels_are_not_copies():
    rng, Z, s = draw(600, 1)
    level = rng.integers(0, 30, 600)
    report = sa.audit(level, None, rng.random(30)[level] < 0.5)
    assert (report.leaks, report.recognition) == (True, ())
    assert sa.audit(np.where(s & (Z[:, 0] > 0), 0, Z[:, 0]), None, s).leaks


def test_rounded_scores_are_seldom_taken_for_copies():
    def has_copies(seed):
        rng, Z, s = draw(600, 1, seed)
        return (
            split_rows(read_sample(Z.round(2), None, s, None, None, None), rng).copies is not None
        )

    assert sum(map(has_copies, range(200))) <= 11  # two standard errors are passed 5 times in 200
