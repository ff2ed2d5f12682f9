"""A category keeps its identity whatever its type, and whichever rows come with it."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli_support import EXPECTED, FEATURES, FIT, FRAME, X, s, y
from support import close

import spectral_arl as sa

SETTINGS = {"kernel": "linear", "ridge": 0.01, "standardize": True}
GAP = np.arange(120) == 0
DAYS = pd.date_range("2024-01-01", periods=3)
LEVELS = {
    "intervals": pd.interval_range(0, 15, 3),
    "integers": [1, 2, 3],
    "long integers": [2**60, 2**60 + 1, 2**60 + 2],
    "float32": np.float32([0.1, 0.2, 0.3]),
    "decimals": [Decimal("0.1"), Decimal("0.2"), Decimal("0.3")],
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "durations": DAYS - DAYS[0],
    "periods": DAYS.to_period("D"),
    "bytes": ["é".encode(), "ü".encode(), b"\xff"],
    "mixed": [1, 2, "many"],
    "Arrow text": pd.array(["a", "b", "c"], "string[pyarrow]"),
}


def fit(features):
    return sa.fit(features, FRAME.grade, s, **SETTINGS)


def with_kind(column):
    return FEATURES.drop(columns="city").assign(kind=column)


NAMED = with_kind(pd.Series(np.array(["a", "b", "c"])[y]).mask(GAP))
Z = fit(NAMED).transform(NAMED)


@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_a_gap_changes_no_other_row(levels):
    frame = with_kind(pd.Categorical.from_codes(np.where(GAP, -1, y), levels))
    model = fit(frame)
    assert len(model.feature_names) == 6
    close(model.transform(frame), Z, 1e-9)
    close(model.transform(frame[1:]), Z[1:], 1e-9)


@pytest.mark.parametrize("name", ["integers", "long integers", "dates", "Arrow text"])
def test_arrow_and_polars(name):
    column = pa.DictionaryArray.from_arrays(pa.array(y, mask=GAP), pa.array(LEVELS[name]))
    frame = with_kind(pd.array(column, pd.ArrowDtype(column.type)))
    model, table = fit(frame), pa.table({**FEATURES, "kind": column})
    plain = pl.from_arrow(pa.table({**FEATURES, "kind": column.dictionary_decode()}))
    for rows in (frame, table, plain):
        close(model.transform(rows), Z, 1e-9)
        close(model.transform(rows[1:]), Z[1:], 1e-9)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical.from_codes(np.where(GAP, -1, y), LEVELS["intervals"]),
        pd.Series(pd.interval_range(0.0, 15.0, 3)[y]).mask(GAP),
        pd.Series(LEVELS["periods"][y]).mask(GAP),
    ],
    ids=["cut", "intervals", "periods"],
)
def test_the_types_of_pandas_in_an_arrow_table(column):
    frame = with_kind(column)
    model = fit(frame)
    close(model.transform(pa.Table.from_pandas(frame)), model.transform(frame), 0)


def test_a_frame_is_matched_to_the_spellings_of_a_file(cli):
    padded = FRAME.assign(city=" " + FRAME.city)
    padded.to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(padded), EXPECTED.transform(FEATURES), 1e-12)


def test_other_spellings_of_intervals_and_dates(cli):
    for levels, others in [
        (LEVELS["intervals"], pd.interval_range(0.0, 15.0, 3)),
        (DAYS, DAYS.as_unit("s")),
    ]:
        first, second = (
            with_kind(pd.Categorical.from_codes(np.where(GAP, -1, y), k)) for k in (levels, others)
        )
        fit(first).save("m.npz")
        close(sa.load("m.npz").transform(second), Z, 1e-9)
        second.to_csv("t.csv", index=False)
        cli("transform", "m.npz", "t.csv", "-o", "z.csv")
        close(pd.read_csv("z.csv").to_numpy(), Z, 1e-9)


def test_models_of_version_3_read_their_rows_as_they_did():
    """The model has each interval in two spellings, and took gaps for the category NA."""
    folder = Path(__file__).parents[1] / "fixtures" / "special"
    model = sa.load(folder / "v3-encoder-intervals.npz")
    frame = with_kind(pd.Categorical.from_codes(np.where(GAP, -1, y), LEVELS["intervals"]))[:6]
    frame = frame.assign(region=["NA", None, "EU", "EU", "NA", None])
    expected = np.array(json.loads((folder / "v3-encoder-intervals.json").read_text()))
    close(model.transform(frame), expected, 1e-12)
    close(model.transform(frame[1:]), expected[1:], 1e-12)


@pytest.mark.parametrize("others", [("EU", "ZA"), ("Europe", "Asia")])
def test_na_is_a_category_and_an_empty_cell_is_a_gap(cli, others):
    names = pd.Series(np.array(["NA", *others])[y])
    frame = with_kind(names.mask(GAP))
    frame.assign(grade=FRAME.grade, sex=s).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    for model in (sa.load("m.npz"), fit(frame.fillna(""))):
        assert model.feature_names == fit(frame).feature_names
        close(model.transform(frame), Z, 1e-9)
    (model := fit(with_kind(names))).save("m.npz")
    with pytest.warns(UserWarning, match="has 1 missing values, where the fit saw none"):
        expected = model.transform(frame)
    assert not np.allclose(expected[0], model.transform(frame.fillna("NA"))[0])
    assert "kind has 1 missing values" in cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-12)


def test_na_among_codes_is_a_class_of_a_label_and_a_new_category(cli):
    FRAME.assign(sex=np.where(s, "NA", "EU")).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-9)
    fit(with_kind(pd.Series(np.where(s, "ZA", "EU")).mask(GAP))).save("m.npz")
    with_kind("NA").to_csv("t.csv", index=False)
    assert "the model never saw" in cli("transform", "m.npz", "t.csv", "-o", "z.csv")


def test_a_category_called_total(cli, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 60)
    table = FRAME[["city", "height", "balance", "sex", "grade"]].replace(FRAME.city[119], "Total")
    table.to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    table[119:].to_csv("t.csv", index=False)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), EXPECTED.transform(FEATURES[119:]), 1e-9)


@pytest.mark.parametrize(("usual", "last"), [("Subtotal", "subtotal"), ("total", "total (left)")])
def test_a_last_row_like_the_others_is_no_total(cli, usual, last):
    table = FRAME[["city", "height", "balance", "sex", "grade"]].replace(FRAME.city[0], usual)
    table.loc[119, "city"] = last
    table.to_csv("t.csv", index=False)
    assert "120 rows" in cli("fit", "t.csv", *FIT, "-o", "m.npz")


def test_equal_columns_of_one_name_are_one(cli, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 300)
    twice, expected = FEATURES[[*FEATURES, "city", "height"]], EXPECTED.transform(FEATURES)
    for rows in (twice, pa.table([twice.iloc[:, j] for j in range(5)], list(twice))):
        close(fit(rows).transform(rows), expected, 1e-12)
    table = FRAME[[*FRAME, "city", "sex"]].copy()
    table.to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(FEATURES), expected, 1e-12)
    table.iloc[100, -2] = "Oslo"
    table.to_csv("t.csv", index=False)
    assert "named 'city', and they differ" in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)


def test_the_order_of_day_and_month_is_decided_once(cli, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 300)
    frame = FEATURES.assign(
        day=pd.to_datetime([f"2024-{1 + j % 12}-{1 + j // 10}" for j in range(120)])
    )
    frame.loc[60, "day"] = pd.Timestamp("2024-01-31")
    (model := fit(frame)).save("m.npz")
    texts = frame.day.dt.strftime("%d/%m/%Y")
    frame.assign(day=texts).to_csv("t.csv", index=False)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), model.transform(frame), 1e-12)
    frame.assign(day=["31/01/2024"] * 60 + ["01/31/2024"] * 60)[[*FEATURES, "day"]].to_csv("t.csv")
    text = cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)
    assert "line 62: column 'day' has '01/31/2024', which cannot be read as a date as day" in text


def test_marks_among_dates_are_gaps():
    days = pd.Series(pd.date_range("2020-01-01", periods=120)).mask(X[:, 0] > 1)
    typed, text = (
        FEATURES.assign(day=d) for d in (days, days.dt.strftime("%Y-%m-%d").fillna("NA"))
    )
    close(fit(text).transform(text), fit(typed).transform(typed), 1e-12)


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h"])
def test_a_period_is_its_first_moment(cli, frequency):
    periods = pd.Series(pd.period_range("1960-01-01", periods=120, freq=frequency)).mask(GAP)
    frame, starts = FEATURES.assign(at=periods), FEATURES.assign(at=periods.dt.start_time)
    expected = fit(starts).transform(starts)
    close(fit(frame).transform(frame), expected, 1e-12)
    FRAME.assign(at=periods).to_parquet("t.parquet")
    cli("fit", "t.parquet", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(frame), expected, 1e-9)


def test_bytes_are_the_text_that_they_encode():
    frame, labels = FEATURES.assign(city=FEATURES.city.str.encode("utf-8")), FRAME.grade + "é"
    model = sa.fit(frame, labels.str.encode("utf-8"), s, **SETTINGS)
    close(model.transform(FEATURES), EXPECTED.transform(frame), 1e-12)
    assert model.classes.tolist() == sorted(set(labels))


def test_a_column_of_tensors_is_an_embedding(cli):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.c_[X, X**2].reshape(120, 2, 3))
    table = pa.table({"x": tensors, "grade": FRAME.grade, "sex": s})
    pq.write_table(table, "t.parquet")
    cli("fit", "t.parquet", *FIT, "-o", "m.npz")
    expected = fit(np.c_[X, X**2]).transform(np.c_[X, X**2])
    close(sa.load("m.npz").transform(table), expected, 1e-12)
    close(fit(table.select(["x"])).transform(table), expected, 1e-12)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_wide_frame_of_few_rows_is_read_as_any_other(form):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 12))).add_prefix("x")
    frame = frame.join(pd.DataFrame(rng.integers(9, size=(120, 12)), dtype="Int64").add_prefix("k"))
    model = sa.fit(form(frame), y, s, lam=0, **SETTINGS)
    close(
        model.transform(form(frame[frame.columns[::-1]][:1])),
        model.transform(frame[:1].to_numpy(float)),
        0,
    )
    for name, value, message in [
        ("x3", np.nan, "missing"),
        ("k3", pd.NA, "missing"),
        ("x5", 99.0, "far"),
    ]:
        odd = frame[:2].copy()
        odd.loc[1, name] = value
        with pytest.warns(UserWarning, match=f"{name}.*{message}"):
            close(model.transform(form(odd))[:1], model.transform(frame[:1]), 1e-12)


def test_names_and_values_stay_text_in_the_terminal(cli):
    odd = "\x1b[H\nforged"
    table = FRAME.rename(columns=lambda name: name + odd * (name != "id"))
    table[f"balance{odd}"] = FRAME.balance.map("${}".format).mask(X[:, 0] > 1, f"none{odd}")
    table.to_parquet("t.parquet")
    table.assign(**{f"city{odd}": odd, f"height{odd}": FRAME.height.mask(GAP)}).to_parquet(
        "new.parquet"
    )
    labels = ["--target", f'"grade{odd}"', "--sensitive", f'"sex{odd}"']
    text = cli("fit", "t.parquet", *labels, *FIT[4:], "-o", "m.npz")
    text += cli("transform", "m.npz", "new.parquet", "-o", "z.csv")
    text += cli("fit", "t.parquet", *FIT, "-o", "m.npz", code=2)
    assert "height\\x1b[H\\nforged" in text
    assert "\x1b" not in text
    assert "\nforged" not in text


def test_names_stay_text_in_certificates_audits_and_warnings():
    S = {"sex\x1b[H\nforged": y}
    with pytest.warns(UserWarning, match="too weak") as caught:
        certificate = sa.certify(y[:, None], S)
    report = sa.audit(X[:, :1], s, S)
    for text in (repr(certificate), repr(report), str(caught[0].message)):
        assert "sex\\x1b[H\\nforged" in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    "values",
    [
        pd.period_range("2019-01", periods=120, freq="M").array,
        pd.cut(X[:, 0], 4).astype("interval"),
    ],
    ids=["periods", "intervals"],
)
def test_pandas_own_types_are_the_same_when_arrow_holds_them(tmp_path, values):
    frame = FEATURES.assign(more=values)
    frame.to_parquet(tmp_path / "t.parquet")
    held = pd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow")
    close(fit(held).transform(frame), fit(frame).transform(held), 1e-12)


def test_a_tensor_in_a_pandas_frame_is_its_entries():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(X))
    held = pa.table({"emb": tensors}).to_pandas(types_mapper=pd.ArrowDtype)
    close(fit(held).transform(held), fit(X).transform(X), 1e-12)


def test_quarters_as_text_and_boxed_durations_are_read_as_the_typed_ones(cli):
    quarters = pd.period_range("1990Q1", periods=120, freq="Q")
    typed = FEATURES.assign(at=quarters, wait=pd.to_timedelta(np.round(50 + 9 * X[:, 1]), "h"))
    other = typed.astype({"at": str, "wait": object})
    (model := fit(other)).save("m.npz")
    close(model.transform(other), expected := fit(typed).transform(typed), 1e-12)
    other.to_parquet("t.parquet")
    cli("transform", "m.npz", "t.parquet", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-9)


def test_bytes_that_are_not_utf8_are_the_same_in_parquet(cli):
    frame = FEATURES.assign(town=np.array([b"Gen\xe8ve", b"Bern", b"Sion"], object)[y])
    (model := fit(frame)).save("m.npz")
    frame.to_parquet("t.parquet")
    cli("transform", "m.npz", "t.parquet", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), model.transform(frame), 1e-9)
