"""Messy tables give the clean table's result, or a refusal that names the cause."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import FEATURES, FIT, FRAME
from support import close

import spectral_arl as sa

ROWS = np.arange(len(FRAME))


def fitted(features):
    return sa.fit(features, FRAME.grade, FRAME.sex, kernel="linear", ridge=0.01, standardize=True)


def test_an_empty_feature_is_refused_though_the_fit_marked_its_gaps_by_a_category(cli):
    features = FEATURES.assign(city=FEATURES.city.mask(ROWS % 15 == 0, "?"))
    model = fitted(features)
    with pytest.raises(ValueError, match="is empty in all 120 rows"):
        model.transform(features.assign(city=None))
    model.save("m.npz")
    features.assign(city=None).to_csv("t.csv", index=False)
    assert "city is empty in all 120" in cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)
    marked = features[features.city == "?"]  # these rows do have a value: the model's own mark
    close(model.transform(marked), model.transform(features)[ROWS % 15 == 0], 1e-12)


def test_a_feature_that_the_fit_nearly_always_marked_as_missing_may_be_empty():
    features = FEATURES.assign(city=FEATURES.city.where(ROWS % 40 == 0, "?"))
    model, few = fitted(features), features[1:40]
    close(model.transform(few.assign(city=None)), model.transform(few), 0)


def test_subtotals_of_money_are_refused_in_a_frame_as_in_a_file():
    parts = []
    for city, rows in FEATURES.assign(balance=FEATURES.balance.abs()).groupby("city"):
        total = {"city": [f"{city} Total"], "balance": rows.balance.sum()}
        parts += [rows[["city", "balance"]], pd.DataFrame(total)]
    table = pd.concat(parts, ignore_index=True)
    written = table.assign(balance=table.balance.map("${:,.2f}".format))
    with pytest.raises(ValueError, match="which is a row of totals"):
        sa.cca(written, table[["balance"]])
    with pytest.raises(ValueError, match="which is a row of totals"):
        sa.cca(written.astype({"city": "category"}), table[["balance"]])


def test_large_rows_that_are_called_total_can_be_confirmed_as_samples(cli):
    is_large = ROWS % 10 == 3
    claims = FRAME.assign(
        damage=np.where(is_large, "Total Loss", "Minor"),
        claim=np.where(is_large, 30_000, 1000) + ROWS,
    )
    claims.to_csv("t.csv", index=False)
    assert "pass --categorical" in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    cli("fit", "t.csv", *FIT, "--categorical", "damage", "-o", "m.npz")
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    features = claims.drop(columns=["id", "sex", "grade"])
    with pytest.raises(ValueError, match="make the column categorical"):
        fitted(features)
    with pytest.warns(UserWarning, match="12 of 120 cells set the scale of 'claim'"):
        from_frame = fitted(features.astype({"damage": "category"}))
    close(from_frame.transform(features), sa.load("m.npz").transform(features), 1e-9)


def write_workbook(edit):
    openpyxl = pytest.importorskip("openpyxl")
    FRAME.to_excel("t.xlsx", index=False)
    book = openpyxl.load_workbook("t.xlsx")
    edit(book)
    book.save("t.xlsx")


def test_a_heading_that_is_a_formula_with_no_value_is_refused(cli):
    write_workbook(lambda book: book.active.cell(1, 2, '="height"'))
    text = cli("fit", "t.xlsx", *FIT, "-o", "m.npz", code=2)
    assert "the heading of column 2 is a formula with no stored value" in text


def test_a_far_cell_matters_only_in_the_sheet_that_is_read(cli):
    def add_notes(book):
        notes = book.create_sheet("notes")
        notes["A1"], notes["AZ1048576"] = "first", "last"

    write_workbook(add_notes)
    fit = ["fit", "t.xlsx", *FIT, "-o", "m.npz", "--sheet"]
    assert "120 rows" in cli(*fit, "Sheet1")
    assert "a value in the cell AZ1048576, far from the others" in cli(*fit, "notes", code=2)


@pytest.mark.parametrize("name", ["l.csv", "l.parquet"])
@pytest.mark.parametrize("heading", ["id", "applicant"])
@pytest.mark.parametrize("ids", [ROWS + 1000.0, [f"{row + 1000:06}" for row in ROWS]])
def test_identifiers_of_a_file_of_labels_are_compared_by_value(cli, ids, heading, name):
    FEATURES.assign(id=ROWS + 1000).to_csv("t.csv", index=False)
    labels = FRAME[["grade", "sex"]].assign(**{heading: ids})
    fit, write = ["fit", "t.csv", "--labels", name, *FIT, "-o", "m.npz"], f"to_{name[2:]}"
    getattr(labels.sample(frac=1, random_state=0), write)(name, index=False)
    assert "Put both files in the same order" in cli(*fit, code=2)
    getattr(labels, write)(name, index=False)
    assert "120 rows" in cli(*fit)


def test_half_converted_dates_with_short_years_are_refused_in_a_frame():
    days = [
        datetime(day.year, day.day, day.month) if day.day <= 12 else f"{day:%d/%m/%y}"
        for day in pd.date_range("2020-01-01", periods=120)
    ]
    with pytest.raises(ValueError, match="a spreadsheet may have swapped"):
        fitted(FEATURES.assign(day=days))


def test_an_hdf5_file_that_starts_with_a_user_block_is_named(cli):
    Path("t.mat").write_bytes(b"MATLAB 7.3".ljust(512) + b"\x89HDF\r\n\x1a\n" + bytes(range(256)))
    assert "t.mat is an HDF5 file" in cli("fit", "t.mat", *FIT, "-o", "m.npz", code=2)
