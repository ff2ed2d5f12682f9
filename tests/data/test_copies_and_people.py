"""Rows that belong together though nobody said so: copies, and the rows of one person."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from support import close

import spectral_arl as sa
from benchmarks import data
from benchmarks.simulations import EVERYDAY, applicants, features, simulate
from spectral_arl._data.copies import TableContents, ViewContents, find_copied_rows
from spectral_arl._data.people import find_people
from spectral_arl._input.forms import frame_columns
from spectral_arl._input.matrices import read_rows

pytestmark = pytest.mark.filterwarnings("ignore:The certificate is too weak")
rng = np.random.default_rng(0)
TABLE = applicants(rng, 2000, 0.3)
X, y, s = features(TABLE).to_numpy(), TABLE.y.to_numpy(), TABLE.minority.to_numpy()
AGAIN = np.r_[np.arange(2000), rng.choice(np.flatnonzero(s), 1500)]
VISITS = applicants(rng, 300, 0.5, visits=6)
CERTIFIED = {"kernel": "linear", "adversary": "any"}
FORMS = {"array": np.asarray, "sparse": csr_array, "pandas": pd.DataFrame, "polars": pl.DataFrame}


def copies(X, *labels, thorough=True):
    columns = frame_columns(X)
    contents = TableContents(columns) if columns else ViewContents([read_rows(X)])
    return find_copied_rows(contents, labels, thorough)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_certified_fit_to_oversampled_rows_is_that_to_the_originals(form):
    plain = sa.fit(form(X), y, s, **CERTIFIED)
    encoder = sa.fit(form(X[AGAIN]), y[AGAIN], s[AGAIN], **CERTIFIED)
    assert encoder.certificate == plain.certificate
    close(encoder.transform(form(X)), plain.transform(form(X)), 1e-9)
    assert "1,500 rows were copies of others" in repr(encoder)


def test_so_is_that_of_another_model_and_a_later_certificate():
    plain, model = (
        sa.sklearn.CertifiedClassifier(LogisticRegression()).fit(X[at], y[at], s[at])
        for at in (slice(None), AGAIN)
    )
    assert model.certificate_ == plain.certificate_
    assert model.certify(X[AGAIN] + 1e-3, s[AGAIN]) == model.certify(X + 1e-3, s)


def test_groups_say_that_equal_rows_are_different_people():
    encoder = sa.fit(X[AGAIN], y[AGAIN], s[AGAIN], groups=np.arange(len(AGAIN)), **CERTIFIED)
    assert sum(encoder.certificate.counts["S"].values()) == len(AGAIN) // 4


def test_copies_stay_in_one_fold_of_every_kind_of_model():
    rows, noise = np.arange(150).repeat(4), np.random.default_rng(1).normal(size=(150, 40))
    A, B, coin = noise[rows, :30], noise[rows, 30:], s[rows]
    fits = [
        lambda **given: sa.frontier(A, B[:, 0], coin, **given).ridge,
        lambda **given: sa.cca(A, B, ridge="auto", **given).held_out_correlations[0],
        lambda **given: sa.erase(A, coin, adversary="nonlinear", **given).held_out_auc,
    ]
    with pytest.warns(UserWarning, match="."):  # that noise predicts nothing, and memory finds S
        found = [(fit(), fit(groups=rows), fit(groups=np.arange(600))) for fit in fits]
    for unsaid, together, apart in found:
        assert unsaid == together != apart


def test_the_default_balances_the_population_and_not_its_oversampled_class():
    table, fresh = (applicants(np.random.default_rng(k), n, 0.5) for k, n in [(1, 4000), (2, 9000)])
    table = pd.concat([table, *[table[table.y]] * 5])
    p = sa.fit(features(table), table.y, table.minority).predict_proba(fresh)[:, 1]
    assert p.mean() == pytest.approx(fresh.y.mean(), abs=0.03)
    assert p[fresh.minority].mean() == pytest.approx(p[~fresh.minority].mean(), abs=0.02)


@pytest.mark.parametrize("columns", [2, 4, 7, 10])
def test_rows_that_are_equal_by_chance_are_no_copies(columns):
    rng = np.random.default_rng(columns)
    table = np.minimum(rng.geometric(0.5, (8000, columns)), 6)
    assert len(np.unique(table, axis=0)) < 8000
    assert copies(table, table[:, 0] + rng.normal(size=8000) > 2, table[:, 1] > 1) is None


def test_an_oversampled_group_is_found_among_rows_that_are_equal_by_chance():
    table, y, s = data.census_like(6000)
    assert copies(table, y, s) is None
    rows = np.r_[np.arange(6000), np.flatnonzero(s).repeat(4)]
    found = copies(table[rows], y[rows], s[rows])
    assert not found.extra[~s[rows]].any()
    assert np.sum(s[rows] & ~found.extra) == pytest.approx(s.sum(), rel=0.05)
    assert np.array_equal(found.units[6000:], found.units[rows[6000:]])


def test_a_value_that_very_many_rows_have_is_no_copy_and_a_row_number_hides_none():
    idle = np.where(np.arange(2000)[:, None] < 300, 0, X)
    assert copies(idle, y & idle.any(axis=1)) is None
    for names in (np.arange(3500), rng.permutation(3500), [f"R{j}" for j in range(3500)]):
        assert copies(pd.DataFrame(X[AGAIN]).assign(row=names), y[AGAIN]).extra.sum() == 1500


def test_a_glance_at_many_rows_finds_copies():
    many = np.random.default_rng(0).normal(size=(40_000, 3))
    assert copies(many, thorough=False) is None
    many[:2000] = many[-2000:]
    assert copies(many, thorough=False).extra.sum() == 2000


NAMES = {
    "numbers": lambda who: who,
    "floats": lambda who: who + 1000.0,
    "random numbers": lambda who: np.random.default_rng(0).choice(10**9, 300)[who],
    "text": lambda who: "P" + who.astype(str),
    "categories": lambda who: who.astype("category"),
}


@pytest.mark.parametrize("named", NAMES.values(), ids=NAMES)
def test_a_column_that_names_people_is_taken_as_the_groups(named):
    rows, labels = features(VISITS).assign(who=named(VISITS.who)), (VISITS.y, VISITS.minority)
    with pytest.warns(UserWarning, match="'who' says who each row is from.*groups=, and is no fea"):
        encoder = sa.fit(rows, *labels, **CERTIFIED)
    assert "who" not in "".join(encoder.feature_names)
    assert encoder.certificate.advantage > 0.28  # which the 75 held-out people alone give


def test_the_default_takes_it_too_and_so_does_a_later_certificate():
    with pytest.warns(UserWarning, match="taken as groups="):
        assert "who" not in sa.fit(features(VISITS), VISITS.y, VISITS.minority).feature_names
    encoder = sa.fit(features(TABLE), y, s, **CERTIFIED)
    with pytest.warns(UserWarning, match="taken as groups="):
        later = encoder.certify(features(VISITS), VISITS.minority)
    assert later == encoder.certify(VISITS, VISITS.minority, groups=VISITS.who)


def test_where_it_cannot_be_left_out_it_is_refused():
    labels, model = (
        (VISITS.y, VISITS.minority),
        sa.sklearn.CertifiedClassifier(LogisticRegression()),
    )
    with pytest.raises(ValueError, match=r"'who' says who.*Pass it as groups=, and leave it out"):
        model.fit(features(VISITS), *labels)
    with pytest.raises(ValueError, match="'x8' says who"):
        sa.fit(features(VISITS).to_numpy(), *labels, **CERTIFIED)


@pytest.mark.parametrize("flags", [[], ["--ignore", "who"]])
@pytest.mark.parametrize("people", [300, 1500])  # the second are too many for categories
def test_the_command_takes_it_too(cli, people, flags):
    table = applicants(np.random.default_rng(0), people, 0.5, visits=3)
    table.assign(who="P" + table.who.astype(str)).to_csv("visits.csv", index=False)
    fit = ["fit", "visits.csv", "--target", "y", "--sensitive", "minority", "--kernel", "linear"]
    printed = cli(*fit, "--adversary", "any", *flags, "-o", "found.npz")
    assert f"who groups {people:,} distinct values, each of" in " ".join(printed.split())
    assert "who" not in "".join(sa.load("found.npz").feature_names)
    assert sa.load("found.npz").certificate.advantage > 2.4 / (people / 4) ** 0.5


@pytest.mark.parametrize(("singles", "people", "visits"), [(0, 30, 100), (1500, 15, 100)])
def test_a_few_people_with_many_rows_are_found(singles, people, visits):
    rng = np.random.default_rng(0)
    table = pd.concat([applicants(rng, people, 0.5, visits), applicants(rng, singles, 0.5)])
    who = np.where(table.who.isna(), 100 + np.arange(len(table)), table.who)
    columns, S = frame_columns(features(table).assign(who=who)), [table.minority.to_numpy()]
    assert find_people(columns, S, np.arange(len(table))).count == singles + people


def test_an_index_of_people_is_found():
    table = VISITS.set_index("who")
    with pytest.warns(UserWarning, match="'who' says who each row is from"):
        encoder = sa.fit(features(table), table.y, table.minority, **CERTIFIED)
    assert encoder.certificate.advantage > 0.28


def test_a_column_that_is_given_as_the_groups_is_no_feature():
    encoder = sa.fit(features(VISITS), VISITS.y, VISITS.minority, groups=VISITS.who, **CERTIFIED)
    assert "who" not in encoder.feature_names


def test_the_audit_command_counts_people_as_the_fit_does(cli):
    sa.fit(features(TABLE), TABLE.y, TABLE.minority, kernel="linear").save("m.npz")
    VISITS[:600].to_csv("visits.csv", index=False)
    assert json.loads(cli("audit", "m.npz", "visits.csv", "--json"))["test_groups"] == 50


def test_a_postcode_with_what_is_looked_up_by_it_names_nobody():
    rng = np.random.default_rng(0)
    code, areas = rng.integers(200, size=6000), rng.normal(size=(200, 2))
    table = pd.DataFrame(np.c_[areas[code], rng.normal(size=(6000, 2))]).assign(code=code)
    S = rng.random(6000) < rng.beta(0.4, 0.4, 200)[code]
    assert find_people(frame_columns(table), [S], np.arange(6000)) is None


def test_own_rows_are_noticed_among_rows_that_are_equal_by_chance():
    table, y, s = data.census_like(30_000)
    encoder = sa.fit(table[:20_000], y[:20_000], s[:20_000], **CERTIFIED)
    assert encoder.certify(table[20_000:22_000], s[20_000:22_000]).advantage < 0.2
    with pytest.raises(ValueError, match="The model was fitted on"):
        encoder.certify(table[:2000], s[:2000])


def test_features_that_go_with_s_name_nobody():
    rng = np.random.default_rng(0)
    age, job, sex = rng.integers(18, 90, 3000), rng.integers(200, size=3000), rng.random(3000)
    table = pd.DataFrame({"age": age, "square": age**2, "job": job, "x": rng.normal(size=3000)})
    table = table.assign(title="J" + table.job.astype(str), town=rng.integers(12, size=3000))
    for S in ([age * 1.0], [age > 40], [sex < rng.random(200)[job]], [table.town.to_numpy() % 2]):
        assert find_people(frame_columns(table), S, np.arange(3000)) is None


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -3), slice(1300, None)])
def test_a_saved_encoder_refuses_its_own_rows(rows, tmp_path):
    sa.fit(X[:1800], y[:1800], s[:1800], **CERTIFIED).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"The model was fitted on .*these rows"):
        sa.load(tmp_path / "model").certify(X[rows], s[rows])


def test_so_does_a_certified_estimator():
    model = sa.sklearn.CertifiedClassifier(LogisticRegression()).fit(X, y, s)
    with pytest.raises(ValueError, match=r"The model was fitted on .*these rows"):
        model.certify(X[::2], s[::2])


def test_indexes_in_different_orders_are_refused():
    rows, later = features(TABLE), TABLE.set_axis(TABLE.index + 9000)
    for X, S in [
        (rows, TABLE.minority[::-1]),
        (rows, [sa.Classes(TABLE.minority[::-1])]),
        (features(later)[1:], later.minority[:-1].sample(frac=1, random_state=0)),
    ]:
        with pytest.raises(ValueError, match="X and S have the same index in different orders"):
            sa.erase(X, S)
    assert sa.erase(features(later)[::-1], TABLE.minority).rank == 1  # which only counts its rows


@pytest.mark.parametrize("adversary", ["any", "auto"])
@pytest.mark.filterwarnings("ignore:On .* rows, this encoder", "ignore:Z is not safe")
@pytest.mark.filterwarnings("ignore:The groups could not", "ignore:.*leak")
def test_no_figure_of_cost_is_fitted_to_the_rows_that_it_is_measured_on(adversary):
    rng = np.random.default_rng(0)
    noise, classes, coin = rng.normal(size=(200, 60)), np.arange(200) % 40, rng.random(200) < 0.5
    encoder = sa.fit(noise, sa.Classes(classes), coin, adversary=adversary)
    assert max(encoder._explained) < 0.03
    assert max(encoder._accuracy) < 0.12
    assert encoder.validation.target_mse > 0.97


def test_a_column_of_two_numbers_is_certified_as_two_classes():
    encoder = sa.fit(X, y, s + 1.0, **CERTIFIED)
    assert list(encoder.certificate.counts["S"]) == ["1.0", "2.0"]
    assert list(encoder.certify(X + 1e-3, s + 1.0).counts["S"]) == ["1.0", "2.0"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "case"), EVERYDAY.items(), ids=EVERYDAY)
def test_everyday_data_gets_a_true_certificate_or_a_refusal(name, case):
    bound, truth = simulate(case, 1).T
    assert len(bound) == (0 if "own rows" in name or "order" in name else 1)
    assert np.all(truth <= bound)
