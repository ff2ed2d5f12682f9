"""The bands of a certified score: their number and shares, each group's bound, and later rows."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from certified_support import LINEAR, NEW, X, distance, few_rows, new_s, new_score, people, s, score
from support import close

import spectral_arl as sa


def banded(levels, y=score > 0.5, **settings):
    return sa.fit(X, y, s, kernel="linear", adversary=sa.Certified(levels=levels), **settings)


def shares_of(Z):
    return np.unique(Z, axis=0, return_counts=True)[1] / len(Z)


@pytest.fixture(scope="module")
def encoder():
    S = {"sex": s, "age": 40 + 10 * X[:, 1]}
    return sa.fit(X, score > 0.5, S, kernel="linear", adversary=sa.Certified(levels=5))


@few_rows
@pytest.mark.parametrize(
    ("levels", "y", "criterion"),
    [
        (2, score > 0.5, "demographic_parity"),
        (20, score > 2.5, "demographic_parity"),
        (100, score, "demographic_parity"),
        (10, score > 0.5, "equalized_odds"),
        (40, np.digitize(score, [-1, 0, 1]), "demographic_parity"),
    ],
)
def test_the_number_of_bands_is_the_one_asked_for(levels, y, criterion):
    assert len(shares_of(banded(levels, y, criterion=criterion).transform(NEW))) == levels


def test_shares_are_those_of_new_rows_lowest_score_first(tmp_path):
    asked = [0.05, 0.1, 0.5, 0.2, 0.15]
    banded(asked).save(tmp_path / "m.npz")
    encoder = sa.load(tmp_path / "m.npz")
    Z = encoder.transform(NEW)
    close(shares_of(Z), np.array(asked), 0.015)
    assert encoder.adversary.levels == tuple(asked)
    assert pd.Series(new_score > 0.5).groupby(Z[:, 0]).mean().is_monotonic_increasing
    assert distance(Z, new_s) < 0.05


def test_bands_that_cannot_be_had_are_named():
    rows = np.column_stack([X[:, 1] > 0, X[:, 1] > 1]) * 1.0
    with pytest.warns(UserWarning, match="There are 3 bands, not the 10"):
        sa.fit(rows, score, s, kernel="linear", adversary=sa.Certified(levels=10))
    with pytest.warns(UserWarning, match=r"have the shares \[0.\d+, 0.\d+\], not \[0.1, 0.9\]"):
        sa.fit(rows, score, s, kernel="linear", adversary=sa.Certified(levels=[0.1, 0.9]))
    with pytest.raises(ValueError, match="other bands have no order"):
        banded([0.5, 0.5], np.digitize(score, [0, 1]))
    for shares in ([20, 80], [1.0], [1.2, -0.2]):
        with pytest.raises(ValueError, match="each above 0, that add up to 1"):
            sa.Certified(levels=shares)


def test_each_groups_bound_is_against_the_largest():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "big", "c"], 20_000, p=[0.2, 0.7, 0.1]).astype("U7")
    group[:8] = "unknown"
    Z = rng.integers(4, size=20_000) * (rng.random(20_000) > 0.2 * (group == "c"))
    with pytest.warns(UserWarning, match="'unknown' has only 8.*by_group"):
        certificate = sa.certify(Z, {"origin": group})
    assert [b.group for b in certificate.by_group] == ["a", "c", "unknown"]
    for bound in certificate.by_group:
        pair, rows = np.isin(group, [bound.group, "big"]), np.sum(group == bound.group)
        margin = math.sqrt(math.log(20) * (1 / rows + 1 / np.sum(group == "big")) / 2)
        assert (bound.attribute, bound.reference, bound.rows) == ("origin", "big", rows)
        assert bound.advantage == pytest.approx(distance(Z[pair], group[pair]) + margin)
        assert bound.advantage <= certificate.advantage
    assert "These hold one at a time" in repr(certificate)
    assert json.loads(json.dumps(certificate.to_dict()))["by_group"][0]["group"] == "a"


@few_rows
@pytest.mark.parametrize("seed", range(2))
def test_a_tiny_group_does_not_change_the_score_of_everyone_else(seed):
    rows, value, group = people(8000, seed)
    odd = np.where(np.arange(8000) % 1000 == 0, 2, group)
    chosen = [sa.fit(rows, value > 0.5, S, **LINEAR).adversary.levels for S in (group, odd)]
    assert abs(chosen[0] - chosen[1]) <= 1  # 4 and 5 bands can be all but tied
    given = {"kernel": "linear", "adversary": sa.Certified(levels=chosen[0])}
    clean, mixed = (sa.fit(rows, value > 0.5, S, **given) for S in (group, odd))
    a, b = (np.unique(e.transform(NEW)[:, 0], return_inverse=True)[1] for e in (clean, mixed))
    assert np.mean(a == b) > 0.97
    large, tiny = mixed.certificate.by_group
    assert large.advantage < 0.12 < 0.5 < tiny.advantage


def test_later_rows_get_the_fits_bins_and_show_how_the_bands_moved(encoder, tmp_path):
    encoder.save(tmp_path / "m.npz")
    later = NEW + np.array([0, 0.3, 0, 0])
    age = 40 + 10 * later[:, 1]
    with pytest.warns(UserWarning, match="Z differs between"):  # half of Z's rows are reordered
        sa.load(tmp_path / "m.npz").certify(later, {"age": age[::-1], "sex": later[:, 0] > 0})
    found = sa.load(tmp_path / "m.npz").certify(later, {"age": age, "sex": new_s})
    assert list(found.counts["age"]) == list(encoder.certificate.counts["age"])
    Z, bins = encoder.transform(later), np.searchsorted(encoder._schema.sensitive[1].edges, age)
    assert found.advantage == pytest.approx(sa.certify(Z, {"s": new_s, "a": bins}).advantage)
    close(np.array(found.shares), shares_of(Z), 1e-12)
    assert found.fit_shares == encoder.certificate.shares != found.shares
    assert "The bands' shares have moved by" in repr(found)


def test_later_rows_of_the_same_people_count_once(encoder):
    person = np.arange(4000).repeat(4)
    S = {"sex": new_s[:4000], "age": 40 + 10 * NEW[:4000, 1]}
    repeated = encoder.certify(NEW[person], {k: v[person] for k, v in S.items()}, groups=person)
    assert repeated.advantage == pytest.approx(encoder.certify(NEW[:4000], S).advantage)


def test_later_rows_under_equalized_odds_need_their_outcomes():
    encoder, y = banded(4, criterion="equalized_odds"), new_score > 0.5
    with pytest.raises(ValueError, match="Give each row's outcome, with Y="):
        encoder.certify(NEW, new_s)
    found, Z = encoder.certify(NEW, new_s, Y=y), encoder.transform(NEW)
    each = [sa.certify(Z[y == c], new_s[y == c]).advantage for c in (False, True)]
    assert (found.advantage, found.within) == (pytest.approx(max(each)), ("False", "True"))


def test_mistakes_with_later_rows():
    encoder = banded(3)
    with pytest.raises(ValueError, match=r'no certificate.*adversary="any"'):
        sa.fit(X, score, s, kernel="linear").certify(NEW, new_s)
    with pytest.raises(ValueError, match=r"S has 9 rows"):
        encoder.certify(NEW, new_s[:9])
    with pytest.warns(UserWarning) as caught:
        encoder.certify(NEW, 2 * new_s)
    said = " ".join(str(warning.message) for warning in caught)
    assert "classes that the fit never saw (2)" in said and "No row of S is 1" in said


@few_rows
def test_a_model_of_an_earlier_release_is_certified_on_later_rows():
    path = Path(__file__).parents[2] / "fixtures" / "models" / "v2-encoder-certified.npz"
    old, rng = sa.load(path), np.random.default_rng(0)
    rows = rng.normal(size=(3000, old._projection.layout.width))
    S = {
        a.key: rng.choice(a.classes, 3000) if a.edges is None else rng.normal(size=3000)
        for a in old._schema.sensitive
    }
    close(np.array(old.certify(rows, S).shares), shares_of(old.transform(rows)), 1e-12)


def test_the_certify_command_can_fail_a_pipeline(cli):
    def write(name, rows, value, group):
        table = pd.DataFrame(rows).add_prefix("x").assign(sex=np.array(["f", "m"])[group])
        table.assign(good=value > 0.5).to_csv(name, index=False)

    write("train.csv", X, score, s)
    write("same.csv", NEW[:6000], new_score[:6000], new_s[:6000])
    write(
        "moved.csv", NEW[:6000] + np.outer(new_s[:6000], [0, 0.6, 0, 0]), score[:6000], new_s[:6000]
    )
    fit = "fit", "train.csv", "--target", "good", "--sensitive", "sex", "--kernel", "linear"
    cli(*fit, "--adversary", "any", "--levels", "0.2,0.5,0.3", "-o", "m.npz")
    found = json.loads(cli("certify", "m.npz", "same.csv", "--max-advantage", 0.1, "--json"))
    later = pd.read_csv("same.csv")
    assert found["certificate"] == sa.load("m.npz").certify(later, later.sex).to_dict()
    close(np.array(found["certificate"]["shares"]), np.array([0.2, 0.5, 0.3]), 0.03)
    printed = cli("certify", "m.npz", "moved.csv", "--max-advantage", 0.1, code=3)
    assert "is above --max-advantage 0.1" in printed and "shares have moved" in printed
    assert "can be false" in cli("certify", "m.npz", "train.csv", "--max-advantage", 0.1, code=2)
    later.assign(sex=later.sex.replace("f", "x")).to_csv("no_women.csv", index=False)
    assert "sex = f" in cli("certify", "m.npz", "no_women.csv", "--max-advantage", 0.9, code=2)
    cli(*fit, "-o", "plain.npz")
    assert "has no certificate" in cli("certify", "plain.npz", "same.csv", code=2)


@pytest.mark.parametrize("adversary", ["linear", "any"])
@few_rows
@pytest.mark.filterwarnings("ignore:The groups could not", "ignore:On the held-out rows")
def test_a_lone_score_whose_order_is_turned_over_gets_a_warning(adversary):
    column = (X[:3000, 1] + 1.5 * s[:3000])[:, None]
    y = column[:, 0] + X[:3000, 0] / 2 > 1
    with pytest.warns(UserWarning, match="reverses its order.*CertifiedClassifier"):
        sa.fit(column, y, s[:3000], adversary=adversary, solver=sa.Nystrom(30))
    gapped = pd.DataFrame({"score": np.r_[[np.nan] * 20, column[20:, 0]]})
    with pytest.warns(UserWarning, match="reverses its order"):
        sa.fit(gapped, y, s[:3000], adversary=adversary, solver=sa.Nystrom(30))
    sa.fit(column, y, s[:3000], lam=0, solver=sa.Nystrom(30))  # which warns of nothing


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kernel", ["linear", "rbf", "table"])
@pytest.mark.parametrize("classes", [[0.5], [-1, 1]], ids=["a score", "cells"])
def test_onnxruntime_gives_the_same_bands(torch, kernel, classes, tmp_path):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    solver = "auto" if kernel == "linear" else sa.Nystrom(100)
    adversary = sa.Certified(levels=10)
    encoder = sa.fit(
        X, np.digitize(score, classes), s, kernel=kernel, solver=solver, adversary=adversary
    )
    shapes = ({0: torch.export.Dim("rows")},)
    example, path = (torch.tensor(X[:2]),), tmp_path / "m.onnx"
    torch.onnx.export(
        encoder.to_torch().eval(), example, path, dynamic_shapes=shapes, input_names=["X"]
    )
    close(runtime.InferenceSession(path).run(None, {"X": NEW})[0], encoder.transform(NEW), 1e-6)
