"""adversary="any": every group fills the levels alike, and Y is still predicted."""

import json
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from certified_support import LINEAR, NEW, X, distance, few_rows, new_s, new_score, people, s, score
from sklearn.metrics import roc_auc_score
from support import SOLVERS, close, dataset, every_solver, make, rows_for, shared

import spectral_arl as sa

TARGETS = {
    "binary": lambda v: v > 0.5,
    "five classes": lambda v: np.digitize(v, [-1.5, -0.3, 0.7, 2]),
    "a number": lambda v: v,
    "a class and a number": lambda v: {"good": v > 0, "size": np.abs(v)},
}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_kind_of_target(target):
    encoder = sa.fit(X, target(score), s, **LINEAR)
    Z = encoder.transform(NEW)
    assert len(np.unique(Z, axis=0)) == encoder.adversary.levels == encoder.certificate.levels
    assert distance(Z, new_s) < min(0.07, encoder.certificate.advantage)
    free = sa.fit(X, target(score), s, kernel="linear", lam=0)
    assert distance(np.round(free.transform(NEW)[:, :1]), new_s) > 0.15
    ours, best = (e.evaluate(NEW, target(new_score), new_s) for e in (encoder, free))
    total = 2 if isinstance(target(score), dict) else 1
    assert total - ours.target_mse > 0.8 * (total - best.target_mse)
    assert encoder.validation.target_mse == pytest.approx(ours.target_mse, abs=0.08)


def test_z_is_white_on_the_fitting_rows_and_rises_with_y():
    encoder = sa.fit(X, score > 0.5, s, **LINEAR)
    Z = encoder.transform(X)
    assert (Z.mean(), Z.std()) == pytest.approx((0, 1), abs=0.03)
    assert roc_auc_score(score > 0.5, Z[:, 0]) > 0.9
    probabilities = encoder.predict_proba(NEW)
    assert (encoder.classes[probabilities.argmax(axis=1)] == encoder.predict(NEW)).all()
    rates = pd.Series(new_score > 0.5).groupby(probabilities[:, 1]).mean()
    close(rates.to_numpy(), rates.index.to_numpy(), 0.04)


def test_several_groups_and_several_attributes():
    (rows, value, site), (new, _, new_site) = people(12_000, 2, 5), people(100_000, 3, 5)
    S = {"site": site, "tall": rows[:, 1] + rows[:, 2] > 1.5}
    encoder = sa.fit(rows, value > 0.5, S, **LINEAR)
    assert list(encoder.certificate.counts) == ["site", "tall"]
    assert sum(encoder.certificate.counts["site"].values()) == 3000
    for values in (new_site, new[:, 1] + new[:, 2] > 1.5):
        assert distance(encoder.transform(new), values) < 0.07


@pytest.mark.parametrize("criterion", ["equalized_odds", "equal_opportunity"])
def test_within_the_classes_of_y(criterion):
    encoder = sa.fit(X, score > 0.5, s, criterion=criterion, **LINEAR)
    Z, y = encoder.transform(NEW), new_score > 0.5
    classes = [False, True] if criterion == "equalized_odds" else [True]
    assert list(encoder.certificate.counts) == [f"S, where Y is {c}" for c in classes]
    for c in classes:
        assert distance(Z[y == c], new_s[y == c]) < min(0.07, encoder.certificate.advantage)
    assert distance(Z, new_s) > distance(Z[y], new_s[y])
    assert np.mean(encoder.predict(NEW) == y) > 0.82


@pytest.mark.parametrize("criterion", ["equalized_odds", "equal_opportunity"])
def test_hiding_s_within_classes_leaves_the_difference_in_base_rates(criterion):
    distances = []
    for seed in (2, 3, 4):
        rows, value, group = people(8000, seed)
        encoder = sa.fit(rows, value > 0.5, group, criterion=criterion, **LINEAR)
        distances.append(distance(encoder.transform(NEW), new_s))
    assert np.mean(distances) > 0.08


@pytest.mark.parametrize(("nonlinear", "bins"), [(False, 4), (True, 8)])
def test_a_number_is_hidden_by_the_bins_that_the_certificate_states(nonlinear, bins, tmp_path):
    age, new_age = (40 + 10 * rows[:, 1] + 5 * rows[:, 2] for rows in (X, NEW))
    sa.fit(X, score > 0.5, {"age": sa.Numeric(age, nonlinear=nonlinear)}, **LINEAR).save(
        tmp_path / "m"
    )
    encoder = sa.load(tmp_path / "m")
    names = list(encoder.certificate.counts["age"])
    edges = [float(name.rpartition(" ")[2]) for name in names[:-1]]
    assert (len(names), names[0], names[-1]) == (
        bins,
        f"up to {edges[0]:g}",
        f"above {edges[-1]:g}",
    )
    close(np.array(edges), np.quantile(age, np.arange(1, bins) / bins), 0.5)
    assert distance(encoder.transform(NEW), np.searchsorted(edges, new_age)) < 0.1
    assert encoder.evaluate(NEW, new_score > 0.5, {"age": new_age}).leakage < 0.01


@few_rows
@every_solver
def test_every_solver(settings):
    rows, value, group = people(500)
    encoder = sa.fit(
        rows_for(settings, rows), value > 0.5, group, **settings | {"adversary": "any"}
    )
    new = rows_for(settings, NEW[:4000])
    assert distance(encoder.transform(new), new_s[:4000]) < encoder.certificate.advantage
    assert np.mean(encoder.predict(new) == (new_score[:4000] > 0.5)) > 0.7


def test_float32_sparse_frames_and_dask_give_the_same_levels():
    import dask.array as da
    import scipy.sparse

    expected = sa.fit(X, score > 0.5, s, **LINEAR).transform(X)
    for form in (
        np.float32,
        scipy.sparse.csr_array,
        pd.DataFrame,
        lambda v: da.from_array(v, 3000),
    ):
        Z = np.asarray(sa.fit(form(X), score > 0.5, s, **LINEAR).transform(form(X)))
        assert np.mean(np.abs(Z - expected) < 0.02) > 0.99


def test_the_held_out_rows_shape_nothing():
    encoder = sa.fit(X, score, X[:, 2], **LINEAR)
    held = np.random.default_rng(0).permutation(8000) < 2000
    rows, value = X.copy(), score.copy()
    rows[held], value[held] = NEW[:2000] * 1.5, new_score[:2000] * 1.5
    changed = sa.fit(rows, value, rows[:, 2], **LINEAR)
    close(changed.transform(NEW), encoder.transform(NEW), 0)
    assert changed.certificate.advantage != encoder.certificate.advantage
    bins = np.searchsorted(encoder._schema.sensitive[0].edges, X[held, 2])
    again = sa.certify(encoder.transform(X[held]), bins)
    assert again.advantage == pytest.approx(encoder.certificate.advantage, abs=1e-12)


def test_a_looser_max_advantage_buys_accuracy():
    """It takes this many rows to certify two limits that are both tight enough to cost accuracy."""
    rows = people(24_000)
    errors = []
    for limit in (0.07, 0.1, 0.29):
        encoder = sa.fit(*rows, kernel="linear", adversary=sa.Certified(max_advantage=limit))
        assert distance(encoder.transform(NEW), new_s) < encoder.certificate.advantage <= limit
        errors.append(encoder.evaluate(NEW, new_score, new_s).target_mse)
    assert errors[0] > errors[1] + 0.01 > errors[2] + 0.02


@pytest.mark.parametrize("limit", [0.04, 0.055])
@pytest.mark.slow
def test_an_unattainable_max_advantage_says_how_many_rows_it_takes(limit):
    settings = {"kernel": "linear", "adversary": sa.Certified(max_advantage=limit)}
    with pytest.raises(ValueError, match=r"It would take about ([\d,]+) rows in all") as caught:
        sa.fit(X, score, s, **settings)
    needed = int(str(caught.value).split("take about ")[1].split()[0].replace(",", ""))
    assert 8000 < needed < 8000 * 4 * (0.055 / limit) ** 2
    # The number is an estimate, so one sample in five may still be refused.
    certified = 0
    for seed in range(5, 10):
        try:
            encoder = sa.fit(*people(needed, seed), **settings)
        except ValueError as error:
            assert "cannot be certified" in str(error)
        else:
            assert encoder.certificate.advantage <= limit
            certified += 1
    assert certified >= 4


def test_the_settings_are_used_and_saved(tmp_path):
    adversary = sa.Certified(levels=3, confidence=0.99, holdout=0.4)
    encoder = sa.fit(
        X,
        TARGETS["five classes"](score),
        {"sex": s},
        kernel="linear",
        adversary=adversary,
        n_components=1,
    )
    assert (encoder.n_components, encoder.certificate.levels) == (1, 3)
    assert sum(encoder.certificate.counts["sex"].values()) == 3200
    assert "confidence=0.99, levels=3" in repr(encoder)
    encoder.save(tmp_path / "model")
    for copy in (sa.load(tmp_path / "model"), pickle.loads(pickle.dumps(encoder))):
        assert (copy.certificate, copy.adversary, repr(copy)) == (
            encoder.certificate,
            adversary,
            repr(encoder),
        )
        close(copy.transform(NEW), encoder.transform(NEW), 0)
        close(copy.predict_proba(NEW), encoder.predict_proba(NEW), 0)
    assert json.loads(json.dumps(encoder.certificate.to_dict()))["auc"] == encoder.certificate.auc
    assert sa.fit(X, score, s, kernel="linear").certificate is None


def test_a_persons_rows_stay_together():
    person = np.arange(8000).repeat(3)[:6000]
    encoder = sa.fit(X[person], score[person], s[person], groups=person, **LINEAR)
    alone = sa.fit(X[:2000], score[:2000], s[:2000], **LINEAR)
    assert encoder.certificate.counts["S"] == {
        k: 3 * n for k, n in alone.certificate.counts["S"].items()
    }
    assert encoder.certificate.advantage > np.sqrt(np.log(20) * 2 / 250 / 2)


def test_an_s_that_x_does_not_show_costs_nothing():
    coin = np.random.default_rng(9).integers(3, size=8000)
    ours, free = (
        sa.fit(X, score > 0.5, coin, kernel="linear", **more)
        for more in ({"adversary": "any"}, {"lam": 0})
    )
    assert (
        np.mean(ours.predict(NEW) == (new_score > 0.5))
        > np.mean(free.predict(NEW) == (new_score > 0.5)) - 0.005
    )


def test_weak_certificates_name_their_cause():
    with pytest.warns(UserWarning, match=r"too weak.*the group 'rare' has only \d held-out rows"):
        encoder = sa.fit(X, score, np.where(np.arange(8000) < 12, "rare", s), **LINEAR)
    assert "rare" in encoder.certificate.weakest


def test_refusals():
    for change, message in [
        ({"sample_weight": 1 + s}, 'adversary="any" takes no unequal sample_weight'),
        ({"lam": 0.5}, r"cannot be used with lam=0.5.*sa.Certified\(max_advantage"),
        ({"X": X[:99], "Y": score[:99], "S": s[:99]}, "needs at least 100 rows"),
        ({"groups": np.arange(8000) % 3}, "in at least 5 groups"),
        ({"groups": np.arange(9)}, "groups has 9 rows, but X has 8000"),
        ({"Y": s, "X": np.eye(2)[s]}, "is empty.*also reveals S"),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.fit(**{"X": X, "Y": score, "S": s} | LINEAR | change)
    for call, message in [
        (lambda: sa.frontier(X, score, s, adversary="any"), "cannot be used with frontier"),
        (lambda: sa.Certified(levels=1), "got levels=1"),
        (lambda: sa.Certified(confidence=95), "below 1; got confidence=95"),
        (lambda: sa.Certified(holdout=0), "got holdout=0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_adult():
    train, (rows, y, sex) = dataset("adult")
    encoder = sa.fit(*train, adversary="any")
    assert np.mean(encoder.predict(rows) == y) >= 0.818
    assert roc_auc_score(y, encoder.predict_proba(rows)[:, 1]) >= 0.835
    assert sa.certify(encoder.transform(rows), sex).advantage <= 0.045


@pytest.mark.slow
def test_reviews():
    with np.load(shared("reviews.npz")) as data:
        rows, y, domain = data["X"] * data["scale"], data["y"], data["s"]
    encoder = sa.fit(rows[:5418], y[:5418], domain[:5418], adversary="any")
    assert np.mean(encoder.predict(rows[5418:]) == y[5418:]) >= 0.8
    assert sa.certify(encoder.transform(rows[5418:]), domain[5418:]).advantage <= 0.15


def crossing(n, seed):
    """Each attribute alone says nothing of Y, but their combination does."""
    rng = np.random.default_rng(seed)
    sex, race, skill = *rng.integers(2, size=(2, n)), rng.normal(size=n)
    rows = np.column_stack([skill, sex == race, sex, race]) + 0.1 * rng.normal(size=(n, 4))
    S = {"sex": np.array(["f", "m"])[sex], "race": np.array(["a & b", "c"])[race]}
    return rows, skill + 2 * (sex == race) + 0.3 * rng.normal(size=n) > 1, S


@pytest.mark.parametrize("adversary", ["linear", sa.Nonlinear(strength=30), "any"], ids=str)
def test_crossed_attributes_hide_their_combinations(adversary, tmp_path):
    (rows, y, S), (new, new_y, new_S) = crossing(4000, 0), crossing(40_000, 1)

    def gap(given):
        sa.fit(rows, y, given, kernel="linear", adversary=adversary).save(tmp_path / "m")
        return np.ptp(
            pd.Series(sa.load(tmp_path / "m").predict(new)).groupby(list(new_S.values())).mean()
        )

    assert (gap(S) > 0.5) if adversary == "linear" else (gap(S) < 0.07)
    assert gap(sa.Crossed(S)) < 0.07
    encoder, backwards = sa.load(tmp_path / "m"), dict(reversed(new_S.items()))
    assert encoder.evaluate(new, new_y, backwards) == encoder.evaluate(
        new, new_y, sa.Crossed(pd.DataFrame(new_S))
    )


def test_crossed_is_one_attribute_of_classes_everywhere():
    rows, y, group = make(600)
    other = rows[:, 4] > 0
    crossed, coded = sa.Crossed({"a": group, "b": other * 1.0}), 2 * group + other
    for call in (
        lambda S: sa.erase(rows, S),
        lambda S: sa.fit(rows, y, {"both": S, "v": rows[:, 3]}, lam=0.5, **SOLVERS["linear"]),
        lambda S: (
            sa.Moments()
            .update(rows[:3], S=S[np.arange(3)])
            .update(rows[3:], S=S[np.arange(3, 600)])
            .eraser()
        ),
    ):
        close(call(crossed).transform(rows), call(coded).transform(rows), 1e-9)
    with pytest.raises(ValueError, match=r"S\['v'\] is a number.*Cut it into bins"):
        sa.erase(rows, sa.Crossed({"a": group, "v": rows[:, 3]}))
    with pytest.raises(ValueError, match="Crossed takes its classes from the rows"):
        sa.privacy.simulate([(rows, rows[:, 0], crossed)])


def test_a_group_with_no_held_out_row_makes_the_bound_1():
    X, y, s = people(2000)
    held = np.random.default_rng(0).permutation(2000) < 500
    s[np.flatnonzero(~held)[:3]] = 2
    with pytest.warns(UserWarning, match="has only 0 held-out rows"):
        assert sa.fit(X, y, s, **LINEAR).certificate.advantage == 1


@few_rows
def test_a_tiny_group_does_not_multiply_the_levels():
    """Its bound is 1 whatever the levels are. If that counted, 32 would cost no more than 2."""
    for seed in range(3):
        X, y, s = people(4000, seed)
        alone = sa.fit(X, y, s, **LINEAR).certificate.levels
        both = sa.fit(X, y, {"s": s, "rare": np.arange(4000) < 3}, **LINEAR).certificate.levels
        assert both <= alone + 2


def test_a_certificate_within_classes_says_so(tmp_path):
    X, y, s = people(8000)
    sa.fit(X, y > 0, s, criterion="equal_opportunity", **LINEAR).save(tmp_path / "m.npz")
    certificate = sa.load(tmp_path / "m.npz").certificate
    assert len(certificate.to_dict()["within"]) == 1
    assert "not over all rows" in repr(certificate)
    assert "not over all rows" not in repr(sa.fit(X, y, s, **LINEAR).certificate)


@pytest.mark.parametrize(("zeros", "bins"), [(0.0, 4), (0.3, 4), (0.7, 3), (0.8, 2)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_that_is_mostly_zero_has_a_bin_for_zero(zeros, bins, sign):
    rng = np.random.default_rng(0)
    v = sign * np.where(rng.random(8000) < zeros, 0, rng.exponential(size=8000))
    counts = list(sa.certify(rng.integers(2, size=8000), v).counts["S"].values())[::sign]
    assert len(counts) == bins
    assert min(counts) > 300
    assert not zeros or counts[0] == np.sum(v == 0)


def test_a_classifier_that_can_keep_nothing_predicts_a_constant():
    from spectral_arl.sklearn import SpectralARLClassifier

    rng = np.random.default_rng(0)
    s = rng.random(4000) < 0.5
    y = rng.normal(size=4000) + 1.5 * s > 0.7
    with pytest.warns(UserWarning, match="predicts a constant"):
        model = SpectralARLClassifier(**LINEAR).fit(s[:, None] * 1.0, y, sensitive_features=s)
    close(model.predict_proba([[0.0], [1.0]])[:, 1], np.full(2, y.mean()), 0.05)


def test_weights_that_are_all_equal_or_a_mask():
    expected = sa.fit(X[:6000], score[:6000], s[:6000], **LINEAR)
    equal = sa.fit(X[:6000], score[:6000], s[:6000], sample_weight=np.full(6000, 3), **LINEAR)
    assert equal.certificate == expected.certificate
    masked = sa.fit(X, score, s, sample_weight=np.arange(8000) < 6000, **LINEAR)
    assert sum(masked.certificate.counts["S"].values()) == pytest.approx(1500, abs=80)


@few_rows
@pytest.mark.filterwarnings("ignore:The classes 2 of Y have under")
@pytest.mark.parametrize("seed", range(4))
def test_a_last_class_of_two_rows_under_equalized_odds(seed):
    y = np.where(np.arange(2000) < 2, 2, score[:2000] > 0.5)
    encoder = sa.fit(X[:2000], y, s[:2000], criterion="equalized_odds", seed=seed, **LINEAR)
    assert encoder.certificate.within == ("0", "1", "2")
    assert encoder.certificate.advantage == 1


def test_thousands_of_groups_are_refused_before_they_are_compared():
    small, S = sa.Backend(memory_limit="200MB"), sa.Classes(np.arange(60_000) % 6000)
    tracemalloc.start()
    with pytest.raises(MemoryError, match=r"6,001 label columns|6,000 groups"):
        sa.fit(NEW, new_score, S, backend=small, **LINEAR)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 4


def test_probabilities_of_groups_are_not_taken_for_the_groups():
    with pytest.warns(UserWarning, match="covers those bins, not the groups"):
        encoder = sa.fit(X, score, 1 / (1 + np.exp(4 * (X[:, 2] - X[:, 3]))), **LINEAR)
    assert "bins of a number" in repr(encoder.certificate)


def test_what_protection_costs_is_shown_and_a_collapse_is_a_warning():
    assert re.search(
        r"explains 8\d\.\d% .* \(9\d\.\d% unprotected", repr(sa.fit(X, score, s, **LINEAR))
    )
    with pytest.warns(UserWarning, match=r"Without protection, the same model explains [89]\d"):
        sa.fit(X, 10 * s + score / 1.5, s, **LINEAR)


@few_rows
@pytest.mark.parametrize("kernel", ["linear", "table"])
@pytest.mark.parametrize("dtype", [str, "category"])
def test_the_held_out_rows_of_a_frame_shape_nothing(kernel, dtype):
    held = np.random.default_rng(0).permutation(1200) < 300
    town = np.where(s[:1200], np.arange(1200) % 40, 99).astype(str)
    frame = pd.DataFrame(
        {"skill": X[:1200, 0], "other": X[:1200, 1], "town": np.char.add("t", town)}
    )
    changed = frame.assign(
        skill=frame.skill.mask(held, 9 * frame.skill),
        other=frame.other.mask(held),
        town=frame.town.mask(held, "new"),
    )
    a, b = (
        sa.fit(f.astype({"town": dtype}), score[:1200], s[:1200], kernel=kernel, adversary="any")
        for f in (
            frame,
            changed.where((held & (np.arange(1200) % 9 == 0))[:, None] | np.zeros(3, bool), frame),
        )
    )
    assert a.feature_names == b.feature_names
    close(a.transform(frame[~held]), b.transform(frame[~held]), 0)
