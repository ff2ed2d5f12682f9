"""One set of rules reads a table, whether it comes as a file or as a frame."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cli_support import EXPECTED, FEATURES, FIT, FRAME, X, s, y
from support import close

import spectral_arl as sa
from spectral_arl._tables.cells import Cells
from spectral_arl._tables.columns.field import Field, common_settings

SETTINGS = {"kernel": "linear", "ridge": 0.01, "standardize": True}
ROWS = np.arange(120)
UNTIDY = FRAME.assign(
    member=X[:, 2] > 0,
    owner=pd.Series(X[:, 1] > 0, dtype=object).mask(ROWS % 9 == 0),
    children=pd.Series(y.astype(str)).mask(ROWS % 7 == 0, "NA"),
    city=FRAME.city.mask(ROWS % 11 == 0, FRAME.city.str.upper()),
    fee=FRAME.balance.abs().map("${:,.2f}".format),
    day=pd.date_range("2020-01-01", periods=120).strftime("%B %d %Y"),
    customer_id=ROWS + 1000,
    nothing=None,
    grade=FRAME.grade.mask(ROWS % 13 == 0, FRAME.grade.str.title()),
)


@pytest.mark.filterwarnings("ignore:.*(was left out|differ only in case)")
@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv, pd.read_parquet, pl.read_parquet])
def test_a_file_and_its_frames_give_one_model(cli, read):
    name = "t.csv" if "csv" in read.__name__ else "t.parquet"
    getattr(UNTIDY, f"to_{name[2:]}")(name, index=False)
    cli("fit", name, *FIT, "-o", "m.npz")
    table, from_file = read(name), sa.load("m.npz")
    features = table[[column for column in table.columns if column not in ("sex", "grade")]]
    from_frame = sa.fit(features, table["grade"], table["sex"], **SETTINGS)
    assert from_frame.feature_names == from_file.feature_names
    assert {"member", "owner", "children", "fee", "day"} < set(from_frame.feature_names)
    assert from_frame.classes.tolist() == from_file.classes.tolist() == ["high", "low", "mid"]
    close(from_frame.transform(features), from_file.transform(features), 1e-9)


@pytest.mark.filterwarnings("ignore:(?!.*whole numbers)")  # that 30 sites take much of X
@pytest.mark.parametrize("kind", [int, float])
def test_whole_numbers_in_the_labels_of_a_table_are_judged_as_in_a_file(cli, kind):
    rng = np.random.default_rng(0)
    age, site = rng.integers(20, 70, 900), rng.integers(30, size=900)
    table = pd.DataFrame(rng.normal(size=(900, 40)) + rng.normal(size=(30, 40))[site]).add_prefix(
        "x"
    )
    features = table.assign(wear=age / 10 + rng.normal(size=900))
    table = features.assign(age=age.astype(kind), site=site.astype(kind))
    table.to_csv("t.csv", index=False)
    for name, other in [("age", "site"), ("site", "age")]:
        cli("erase", "t.csv", "--sensitive", name, "--ignore", other, "-o", "m.npz")
        is_as_typed = (name == "site") == (kind is int)
        with nullcontext() if is_as_typed else pytest.warns(UserWarning, match="whole numbers"):
            eraser = sa.erase(features, table[name])
        assert eraser.rank == sa.load("m.npz").rank == (1 if name == "age" else 29)


def test_a_fit_on_arrays_runs_no_table_code():
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        sa.fit(X, y > 0, s, kernel="linear").transform(X)
    finally:
        sys.setprofile(None)
    folders = {folder.name for file in files for folder in file.parents}
    assert "_data" in folders
    assert "_tables" not in folders


def test_a_new_type_of_column_is_one_class(cli, monkeypatch):
    monkeypatch.setattr(Field, "kinds", dict(Field.kinds))

    @dataclass(frozen=True, kw_only=True)
    class Bearing(Field):
        kind: ClassVar[str] = "bearing"
        rank: ClassVar[int] = 0

        @classmethod
        def learn(cls, cells, lesson):
            if cells.are_text and all(text.endswith("°") for text in cells.texts):
                return cls(**common_settings(cells, cells.gaps, lesson))
            return None

        def encode(self, column, label, policy, notes):
            cells = Cells(column, label)
            return cells.rows_of(np.radians([float(text[:-1]) for text in cells.texts]), np.nan)

        def numbers(self, encoded):
            return np.c_[np.cos(encoded), np.sin(encoded)]

        @property
        def names(self):
            return [f"cos {self.name}", f"sin {self.name}"]

        def description(self, column, encoded):
            return "bearings"

        @classmethod
        def _read(cls, node):
            return {}

    degrees = 30 * (ROWS % 12)
    table = FRAME.assign(wind=[f"{d}°" for d in degrees])
    table.to_csv("t.csv", index=False)
    assert "bearings" in cli("fit", "t.csv", *FIT, "--no-standardize", "-o", "m.npz")
    by_hand = FEATURES.assign(a=np.cos(np.radians(degrees)), b=np.sin(np.radians(degrees)))
    with pytest.warns(UserWarning, match="for their units alone"):
        expected = sa.fit(by_hand, FRAME.grade, s, kernel="linear", ridge=0.01).transform(by_hand)
    close(sa.load("m.npz").transform(table), expected, 1e-9)


def with_subtotals(label, above=False):
    rng, parts = np.random.default_rng(0), []
    for town, rows in [("Paris", 30), ("Lyon", 4), ("Nice", 25), ("Lille", 40)]:
        part = pd.DataFrame(rng.normal(0.2, 1, (rows, 2)).round(2), columns=["a", "b"])
        total = part.sum().to_frame().T.assign(town=label.format(town))
        parts += [part.assign(town=town), total][:: -1 if above else 1]
    return pd.concat(parts, ignore_index=True)[:-1]


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", ["Total", "Subtotal", "{} Total", "TOTAL {}"])
def test_subtotals_are_refused(cli, label, above):
    table = with_subtotals(label, above)
    table.to_csv("t.csv", index=False)
    text = cli("cca", "t.csv", "--features", "a", "--y", "b", code=2)
    assert (
        f"line {2 if above else 32}: column 'town' has {label.format('Paris')!r}, which is" in text
    )
    with pytest.raises(ValueError, match="which is a row of totals"):
        sa.cca(table[["town", "a"]], table[["b"]])


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_a_name_with_the_word_total_is_a_category(cli, share):
    FRAME.assign(
        city=FRAME.city.mask(X[:, 2] > np.quantile(X[:, 2], 1 - share), "Total knee")
    ).to_csv("t.csv")
    assert "120 rows" in cli("fit", "t.csv", *FIT, "-o", "m.npz")


@pytest.mark.parametrize("name", ["balance", "city"])
def test_a_feature_that_is_wholly_empty_in_new_rows_is_refused(cli, monkeypatch, name):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 300)
    EXPECTED.save("m.npz")
    empty = FRAME.assign(**{name: None})
    empty.to_csv("t.csv", index=False)
    empty.to_parquet("t.parquet")
    for file in ("t.csv", "t.parquet"):
        assert f"{name} is empty in all 120" in cli(
            "transform", "m.npz", file, "-o", "z.csv", code=2
        )
    assert not Path("z.csv").exists()
    with pytest.raises(ValueError, match="is empty in all 120 rows"):
        EXPECTED.transform(empty)
    FRAME.assign(**{name: FRAME[name].where(ROWS == 119)}).to_csv("t.csv", index=False)
    assert "119 missing values" in cli("transform", "m.npz", "t.csv", "-o", "z.csv")


def test_one_that_was_nearly_empty_in_the_fit_may_be():
    features = FEATURES.assign(bonus=FRAME.balance.where(ROWS % 40 == 0))
    model = sa.fit(features, y, s, **SETTINGS)
    close(model.transform(features[1:40]), model.transform(features)[1:40], 1e-12)


@pytest.mark.parametrize("ids", [FRAME.id, ROWS + 5, ROWS // 2])
def test_labels_in_another_order_are_refused_whatever_the_identifiers_are_called(cli, ids):
    FEATURES.assign(id=ids).to_csv("t.csv", index=False)
    labels = FRAME[["grade", "sex"]].assign(applicant=ids)
    fit = ["fit", "t.csv", "--labels", "l.csv", *FIT, "-o", "m.npz"]
    labels.sample(frac=1, random_state=0).to_csv("l.csv", index=False)
    assert "Put both files in the same order" in cli(*fit, code=2)
    labels.to_csv("l.csv", index=False)
    assert "120 rows" in cli(*fit)


def test_lists_of_codes_among_numbers_and_letters_are_categories(cli):
    boats = np.resize([*map(str, range(1, 17)), *"ABCD", "5 9", "13 15 B", "C D", "15 16"], 120)
    FRAME.assign(boat=boats).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    names = sa.fit(FEATURES.assign(boat=boats), FRAME.grade, s, **SETTINGS).feature_names
    assert sa.load("m.npz").feature_names == names
    assert names[5:] == [f"boat={boat}" for boat in sorted(set(boats))]


def test_an_hdf5_file_is_named(cli):
    Path("t.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(range(256)))
    assert "t.h5 is an HDF5 file" in cli("fit", "t.h5", *FIT, "-o", "m.npz", code=2)


def test_an_estimator_names_its_outputs_without_the_identifier_that_it_left_out():
    eraser = sa.sklearn.Eraser()
    with pytest.warns(UserWarning, match="was left out"):
        eraser.fit(FRAME[["id", "height", "balance"]], sensitive_features=s)
    assert eraser.get_feature_names_out().tolist() == ["height", "balance"]
