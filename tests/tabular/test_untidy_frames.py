"""Data frames as they come: with gaps, dates, codes, wild cells and repeated people."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from support import close, make, shared

import spectral_arl as sa

X, y, s = make(600)
LINEAR = {"kernel": "linear", "ridge": 1e-3}
GAPS = np.arange(600) % 7 == 0
FULL = pd.DataFrame(
    {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "job": np.where(X[:, 3] > 0, "x", "y")}
)
FRAME = FULL.assign(b=FULL.b.mask(GAPS), job=FULL.job.mask(np.roll(GAPS, 1)))
MEDIAN = np.quantile(X[~GAPS, 1], 0.5, method="lower")
BY_HAND = np.column_stack(
    [
        X[:, 0],
        FRAME.b.fillna(MEDIAN),
        GAPS,
        X[:, 2],
        FRAME.job == "x",
        FRAME.job == "y",
        FRAME.job.isna(),
    ]
).astype(float)
FORMS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "categorical": lambda frame: frame.astype({"job": "category"}),
    "objects": lambda frame: frame.astype(object),
    "Polars": pl.from_pandas,
    "Arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("kernel", ["linear", sa.RBF(0.2)], ids=["linear", "rbf"])
def test_a_gap_gets_the_median_and_an_indicator(form, kernel, tmp_path):
    encoder = sa.fit(form(FRAME), y, s, kernel=kernel, ridge=1e-3)
    expected = sa.fit(BY_HAND, y, s, kernel=kernel, ridge=1e-3).transform(BY_HAND)
    assert encoder.feature_names == [
        "a",
        "b",
        "b is missing",
        "c",
        "job=x",
        "job=y",
        "job is missing",
    ]
    assert f"'b' by {MEDIAN:.6g}" in repr(encoder)
    encoder.save(tmp_path / "model")
    for copy in (encoder, sa.load(tmp_path / "model"), pickle.loads(pickle.dumps(encoder))):
        close(copy.transform(form(FRAME)), expected, 1e-9)
        for row in (0, 1):  # in which a column has nothing but a gap
            close(copy.transform(form(FRAME[row : row + 1])), expected[row : row + 1], 1e-9)


def test_erase_and_cca_fill_gaps_too():
    close(sa.erase(FRAME, s).transform(FRAME), sa.erase(BY_HAND, s).transform(BY_HAND), 1e-9)
    close(sa.cca(FRAME, X[:, 3:]).correlations, sa.cca(BY_HAND, X[:, 3:]).correlations, 1e-9)


def test_a_gap_in_a_column_that_had_none_is_filled_and_counted():
    encoder = sa.fit(FULL, y, s, **LINEAR)
    filled = FULL.assign(b=FRAME.b.fillna(np.quantile(X[:, 1], 0.5, method="lower")))
    with pytest.warns(UserWarning, match=r"X\['b'\] has 86 missing values, where the fit saw none"):
        close(encoder.transform(FULL.assign(b=FRAME.b)), encoder.transform(filled), 1e-12)
    with pytest.warns(UserWarning, match=r"X\['job'\] has 86 missing values"):
        encoder.transform(FULL.assign(job=FRAME.job))


def test_arrays_labels_batches_and_infinity_are_still_refused():
    for call, message in [
        (lambda: sa.fit(FRAME[["a", "b"]].to_numpy(), y, s), r"X\[:, 1\] contains NaN at row 0"),
        (lambda: sa.fit(FULL, FRAME.job, s), "Y contains a missing value at row 1"),
        (lambda: sa.fit(FULL, y, pd.array(["f", pd.NA, *"fm" * 299], "string")), "value at row 1"),
        (lambda: sa.Moments().update(FRAME, y, s), r"X\['b'\] contains NaN at row 0"),
        (lambda: sa.audit(FRAME[["b"]], y, s), "contains NaN at row 0"),
        (lambda: sa.fit(FRAME.replace(X[5, 1], np.inf), y, s), "contains inf at row 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match=r"or missing values\. Pass a data frame"):
        sa.fit(FRAME[["a", "b", "c"]], y, s, **LINEAR).transform(X[:, :4])


def test_the_rows_of_a_certificate_shape_no_fill():
    rows, y, s = make(3000)
    frame = (
        pd.DataFrame(rows).add_prefix("x").assign(x1=np.where(rows[:, 4] > 1, np.nan, rows[:, 1]))
    )
    held = np.random.default_rng(0).permutation(3000) < 750
    settings = LINEAR | {"adversary": sa.Certified(levels=2)}
    moved = frame.assign(x1=frame.x1 + held)
    close(*(sa.fit(f, y, s, **settings).transform(frame) for f in (frame, moved)), 0)


DAYS = np.round(19_500 + 100 * X[:, 1])
DATES = pd.Series(pd.to_datetime(DAYS, unit="D"))
SPELLINGS = {
    "typed": DATES,
    "with a zone": DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "dates": DATES.dt.date,
    **{
        form: DATES.dt.strftime(form)
        for form in (
            "%Y-%m-%d",
            "%Y/%m/%d %H:%M",
            "%d.%m.%Y",
            "%m/%d/%Y %I:%M %p",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%Y-%m-%dT02:00:00+02:00",
        )
    },
}


@pytest.mark.parametrize("column", SPELLINGS.values(), ids=SPELLINGS)
def test_dates_are_read_as_days(column):
    plain = FULL.assign(b=pd.Series(DAYS).mask(GAPS))
    frame, expected = (
        FULL.assign(b=column.mask(GAPS)),
        sa.fit(plain, y, s, **LINEAR).transform(plain),
    )
    encoder = sa.fit(frame, y, s, **LINEAR)
    assert "Read as times, in days: 'b'" in repr(encoder)
    for new in (frame, FULL.assign(b=DATES.mask(GAPS))):
        close(encoder.transform(new), expected, 1e-9)


@pytest.mark.parametrize(
    "form",
    [
        *["%Y-%m", "%m/%Y", "%b-%Y", "%B %Y"],
        *["%d%b%Y", "%A, %B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%Y/%m/%d, %H:%M"],
    ],
)
def test_months_and_worded_dates_are_read_as_days(form):
    months = pd.Series(pd.date_range("1975-01-01", periods=600, freq="MS"))
    typed, text = FULL.assign(day=months), FULL.assign(day=months.dt.strftime(form))
    encoder = sa.fit(text, y, s, standardize=True, **LINEAR)
    expected = sa.fit(typed, y, s, standardize=True, **LINEAR).transform(typed)
    close(encoder.transform(text), expected, 1e-12)
    close(encoder.transform(text[:1]), expected[:1], 1e-12)


@pytest.mark.parametrize(
    "codes", [("1234-56-78", "2345-67-89"), ("10-ABC-2020", "11-XYZ-2021"), ("2010/11", "2011/12")]
)
def test_codes_in_the_form_of_dates_are_categories(codes):
    encoder = sa.fit(FULL.assign(code=np.array(codes)[np.arange(600) % 2]), y, s, **LINEAR)
    assert encoder.feature_names[-2:] == [f"code={code}" for code in codes]


def test_an_unknown_time_zone_is_named():
    with pytest.raises(ValueError, match="EST' at row 0, whose time of day cannot be read"):
        sa.fit(FULL.assign(day="2024-01-31 09:00 EST"), y, s, **LINEAR)


@pytest.mark.parametrize("fault", ["tall", np.inf])
def test_a_fault_after_a_gap_is_named_by_its_own_row(fault):
    column = pd.Series([None, None, fault, *X[3:, 0]], dtype=object)
    with pytest.raises((TypeError, ValueError), match=f"{fault}'? at row 2"):
        sa.fit(FULL.assign(a=column), y, s, **LINEAR)


def test_the_order_of_day_and_month_is_asked_for_or_remembered(tmp_path):
    unclear = FULL.assign(b=np.resize(["01/01/2024", "01/02/2024", "03/02/2024"], 600))
    with pytest.raises(ValueError, match=r"'01/02/2024' at row 1, whose day and month.*dayfirst"):
        sa.fit(unclear, y, s, **LINEAR)
    sa.fit(FULL.assign(b=SPELLINGS["%d.%m.%Y"]), y, s, **LINEAR).save(tmp_path / "model")
    encoder, row = sa.load(tmp_path / "model"), FULL[:1]
    expected = encoder.transform(row.assign(b=datetime.date(2023, 6, 1)))
    close(encoder.transform(row.assign(b="01.06.2023")), expected, 0)
    with pytest.raises(
        ValueError, match="'06/13/2023' at row 0, which cannot be read as a date as day"
    ):
        encoder.transform(row.assign(b="06/13/2023"))
    with pytest.raises(TypeError, match="held dates in the fit"):
        encoder.transform(row)


@pytest.mark.parametrize("kind", [object, str])
def test_a_stray_word_is_named(kind):
    stray = FULL.assign(b=pd.Series([*X[:9, 1], "tall", *X[10:, 1]], dtype=object).astype(kind))
    for call in (lambda frame: sa.fit(frame, y, s), sa.fit(FULL, y, s, **LINEAR).transform):
        with pytest.raises(TypeError, match=r"X\['b'\].*'tall' at row 9"):
            call(stray)


def test_an_identifier_is_left_out_and_an_unused_name_may_repeat():
    with pytest.warns(UserWarning, match=r"X\['customer_id'\] was left out: 600 distinct values"):
        assert (
            "customer_id"
            not in sa.fit(FULL.assign(customer_id=range(600)), y, s, **LINEAR).feature_names
        )
    encoder, notes = sa.fit(FULL, y, s, **LINEAR), FULL[["a", "a"]].set_axis(["n", "n"], axis=1)
    close(encoder.transform(pd.concat([FULL, notes], axis=1)), encoder.transform(FULL), 0)
    with pytest.raises(ValueError, match="several columns named 'a', with different values"):
        encoder.transform(FULL[["b", *FULL]].set_axis(["a", *FULL], axis=1))


@pytest.mark.parametrize(("fitted", "given"), [(1, 60), (60, 1)])
def test_other_units_get_a_warning(fitted, given):
    hours = np.clip(40 + 12 * X[:, 1], 1, 99).round()
    encoder = sa.fit(FULL[:300].assign(b=hours[:300] * fitted), y[:300], s[:300], **LINEAR)
    encoder.transform(FULL[300:].assign(b=hours[300:] * fitted))
    with pytest.warns(UserWarning, match=r"X\['b'\] lies far outside its range.*Check its units"):
        encoder.transform(FULL[300:].assign(b=hours[300:] * given))


def test_a_code_for_unknown_is_named():
    age = np.where(np.arange(600) % 50 == 3, 999, np.round(40 + 12 * X[:, 1]))
    with pytest.warns(UserWarning, match=r"12 of 600 cells set the scale of 'b'.* 999 at row 3"):
        sa.fit(FULL.assign(b=age), y, s, kernel="rbf", standardize=True)
    sa.fit(FULL.assign(b=age), y, s)


SOLVERS = [sa.Exact(), sa.Nystrom(100), sa.Nystrom(100, "cg"), sa.RandomFeatures(400)]


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_the_table_kernel_ignores_units_skew_and_wild_cells(solver, tmp_path):
    rows = X.copy()
    rows[:, 1] = rows[:, 1].round(1)
    other = rows * [1e6, 1, 1e-4, 1, 1] + 7
    other[:, 1], other[rows[:, 0].argmax(), 0] = np.exp(3 * rows[:, 1]), 1e30
    first, second = (sa.fit(r, y, s, kernel="table", solver=solver) for r in (rows, other))
    close(first.transform(rows), second.transform(other), 3e-3)
    assert first.validation.target_mse < 0.8
    second.save(tmp_path / "model")
    close(sa.load(tmp_path / "model").transform(other), second.transform(other), 0)


def test_the_table_kernel_is_a_laplacian_kernel_on_ranks():
    ranks = np.column_stack([np.random.default_rng(j).permutation(600) % 12 for j in range(3)])
    target, steps = ranks[:, 0] * ranks[:, 1] / 3, np.arange(1, 12) / 12
    table = sa.fit(ranks**3, target, s, kernel="table", ridge=1e-3, solver=sa.Exact())
    kernel = sa.Laplacian(table.kernel.gamma / (steps @ (1 - steps)))
    close(
        table.transform(ranks**3),
        sa.fit(ranks, target, s, kernel=kernel, ridge=1e-3, solver=sa.Exact()).transform(ranks),
        1e-8,
    )


@pytest.mark.parametrize("adversary", [sa.Certified(levels=2), sa.Nonlinear(strength=10)], ids=repr)
@pytest.mark.filterwarnings("ignore:.*(certificate|did not hide)")
def test_the_table_kernel_with_every_adversary(adversary):
    encoder = sa.fit(FRAME, y > 0, s, kernel="table", solver=sa.Nystrom(80), adversary=adversary)
    assert encoder.evaluate(FRAME, y > 0, s).leakage < 0.01
    assert encoder.train.target_mse < 0.95


def test_the_table_kernel_needs_all_the_rows():
    kernel = sa.fit(X, y, s, kernel="table").kernel
    with pytest.raises(ValueError, match="takes its knots from all the rows"):
        sa.Moments(kernel=kernel, solver=sa.RandomFeatures())
    with pytest.raises(ValueError, match="RBF or Laplacian kernel"):
        sa.privacy.View(3, kernel=kernel, solver=sa.RandomFeatures(10))


@pytest.mark.slow
def test_the_table_kernel_on_raw_loans():
    loans = pd.read_csv(shared("hmeq.csv")).sample(frac=1, random_state=0)
    rows, bad, reason = loans.drop(columns=["BAD", "REASON"]), loans.BAD, loans.REASON.fillna("?")
    encoder = sa.fit(rows[:4000], bad[:4000], reason[:4000], kernel="table", lam=0)
    assert roc_auc_score(bad[4000:], encoder.predict_proba(rows[4000:])[:, 1]) >= 0.96


@pytest.mark.slow
def test_groups_keep_repeated_visits_from_misleading_the_search():
    rng = np.random.default_rng(0)
    people = rng.normal(size=(3300, 10))
    ill, sex = people[:, 0] + rng.normal(size=3300) > 0, people[:, 1] > 0
    visits = np.repeat(np.arange(300), 5)
    rows = people[visits] + 0.02 * rng.normal(size=(1500, 10))

    def accuracy(*data, **settings):
        return np.mean(sa.fit(*data, **settings).predict(people[300:]) == ill[300:])

    once = accuracy(people[:300], ill[:300], sex[:300])
    assert accuracy(rows, ill[visits], sex[visits], groups=visits) > once - 0.015
    assert accuracy(rows, ill[visits], sex[visits]) < once - 0.04
