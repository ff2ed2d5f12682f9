""".xlsx workbooks."""

import datetime
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from cli_support import EXPECTED, FEATURES, FIT, FRAME, X, s
from support import close

import spectral_arl as sa

openpyxl = pytest.importorskip("openpyxl")
FITTING = ["fit", "t.xlsx", *FIT, "-o", "m.npz"]


def book(table=FRAME, above=(), indent=0):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Loans"
    for row in [*above, list(table), *table.astype(object).where(table.notna(), None).to_numpy()]:
        workbook.active.append([None] * indent + list(row))
    return workbook


@pytest.mark.parametrize(("above", "indent"), [((), 0), (([], ["Survey", 2024], []), 2)])
def test_a_sheet_gives_the_result_of_its_table(cli, monkeypatch, above, indent):
    monkeypatch.setattr("spectral_arl._tables.sources.workbook._BATCH_CELLS", 300)
    book(above=above, indent=indent).save("t.xlsx")
    assert ("skipped line 2, above the table" in cli(*FITTING)) == bool(above)
    cli("transform", "m.npz", "t.xlsx", "--id", "id", "-o", "z.csv")
    found = pd.read_csv("z.csv", index_col="id")
    close(found.to_numpy(), EXPECTED.transform(FEATURES), 1e-12)
    assert found.index.tolist() == FRAME.id.tolist()


@pytest.mark.parametrize("indent", [0, 2])
def test_a_label_merged_down_a_column_stands_in_each_of_its_rows(cli, indent):
    table = FRAME.sort_values("sex", kind="stable")
    workbook = book(table, above=(["Survey"], []), indent=indent)
    sheet, column = workbook.active, indent + 1 + list(table).index("sex")
    sheet.merge_cells(start_row=1, end_row=2, start_column=indent + 1, end_column=indent + 4)
    sheet.merge_cells("Z1:Z9")
    top = 4
    for count in table.groupby("sex").size():
        end = top + count - 1
        sheet.merge_cells(start_row=top, end_row=end, start_column=column, end_column=column)
        top = end + 1
    workbook.save("t.xlsx")
    cli(*FITTING)
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-9)


def test_a_row_of_spaces_under_a_merged_cell_is_still_blank(cli):
    workbook = book()
    sheet, last, column = workbook.active, len(FRAME) + 1, list(FRAME).index("sex") + 1
    sheet.cell(last + 1, 1, "\N{NO-BREAK SPACE}")
    sheet.merge_cells(start_row=last, end_row=last + 1, start_column=column, end_column=column)
    workbook.save("t.xlsx")
    cli(*FITTING)
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)


def test_an_empty_column_between_others_is_left_out(cli):
    workbook = book()
    workbook.active.insert_cols(3)
    workbook.save("t.xlsx")
    assert "Unnamed: 2  left out" in cli(*FITTING)
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)


def test_cells_of_every_type(cli):
    odd = X[:, 0] > 1
    features = FEATURES.assign(
        day=pd.to_datetime(19_500 + np.round(900 * X[:, 2]) / 4, unit="D"),
        wait=pd.to_timedelta(np.round(50 + 9 * X[:, 1]), "h"),
        rate=np.where(odd, np.nan, 1 + np.arange(120) % 4 / 4 + 0.125),
        fee=FRAME.balance.abs().astype(object).mask(odd, "Exempt"),
    )
    workbook = book(
        FRAME.assign(**features).assign(rate=features.rate.astype(object).mask(odd, "#N/A"))
    )
    workbook.save("t.xlsx")
    expected = sa.fit(features, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True)
    for more in ([], ["--decimal", ","]):
        cli(*FITTING, *more)
        close(sa.load("m.npz").transform(features), expected.transform(features), 1e-9)


def test_one_of_several_sheets_is_chosen_by_name(cli):
    workbook = book()
    workbook.create_sheet("Empty", 0)
    notes = workbook.create_sheet("Notes", 0)
    notes.append(["made on", datetime.date(2024, 1, 31)])
    workbook.save("t.xlsx")
    assert "skipped the sheets 'Notes'" in cli(*FITTING)
    notes.append(["made by", "Ana"])
    workbook.save("t.xlsx")
    assert "Choose one of 'Notes', 'Empty', 'Loans' with --sheet" in cli(*FITTING, code=2)
    assert "has no sheet 'Loan'" in cli(*FITTING, "--sheet", "Loan", code=2)
    assert "sheet 'Empty' is empty" in cli(*FITTING, "--sheet", "Empty", code=2)
    assert "120 rows of t.xlsx, sheet 'Loans'" in cli(*FITTING, "--sheet", "loans")
    notes.sheet_state, workbook.active = "hidden", 2
    workbook.save("t.xlsx")
    assert "120 rows of t.xlsx, sheet 'Loans'" in cli(*FITTING)


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        ("B9", "tall", "sheet 'Loans', line 9: column 'height' has 'tall'"),
        ("A122", "Total", "line 122 is a row of totals"),
        ("H9", "see note", "remove what stands beside the table"),
        ("XFD1048576", 1, "a value in the cell XFD1048576, far from the others"),
    ],
)
def test_faults_are_named_with_their_row(cli, cell, value, message):
    workbook = book()
    workbook.active[cell] = value
    workbook.save("t.xlsx")
    assert message in cli(*FITTING, code=2)


@pytest.mark.parametrize(("value", "form"), [(1e15, "[h]:mm"), (-1e15, "yyyy-mm-dd")])
def test_a_number_that_is_too_large_for_its_format_is_named(cli, value, form):
    workbook = book()
    workbook.active["B9"], workbook.active["B9"].number_format = value, form
    workbook.save("t.xlsx")
    assert "line 9 has a number that is formatted as a date" in cli(*FITTING, code=2)


def test_a_heading_that_is_merged_across_the_table_is_no_sample(cli):
    workbook = book()
    workbook.active.insert_rows(50)
    workbook.active["A50"] = "Northern branches"
    workbook.active.merge_cells("A50:F50")
    workbook.save("t.xlsx")
    assert "line 50 is merged across the table" in cli(*FITTING, code=2)


def test_empty_merged_cells_are_no_heading(cli):
    workbook = book()
    workbook.active.insert_rows(50)
    workbook.active.merge_cells("A50:F50")
    workbook.active.merge_cells("H5:P5")
    workbook.save("t.xlsx")
    assert "120 rows" in cli(*FITTING)


def test_typed_fractions_do_not_decide_the_decimal_mark_of_text(cli):
    whole = (1000 + FRAME.balance.abs()).round()
    book(FRAME.assign(balance=whole.map("{:,.0f} €".format))).save("t.xlsx")
    assert "--decimal" in cli(*FITTING, code=2)  # in Germany, 1,659 € buys a litre of petrol
    cli(*FITTING, "--decimal", ".")
    features = FEATURES.assign(balance=whole)
    expected = sa.fit(features, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True)
    close(sa.load("m.npz").transform(features), expected.transform(features), 1e-9)


def test_errors_are_read_as_in_the_text_file_of_the_sheet(cli):
    table = FRAME.assign(city=FRAME.city.mask(X[:, 0] > 1, "#N/A"))
    table.to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    table = table.astype(object)
    table.loc[7] = "#N/A"
    table.to_csv("t.csv", index=False)
    book(table).save("t.xlsx")
    for kind in ("csv", "xlsx"):
        cli("transform", "m.npz", f"t.{kind}", "-o", f"{kind}.csv")
    close(pd.read_csv("xlsx.csv").to_numpy(), pd.read_csv("csv.csv").to_numpy(), 1e-12)


def test_a_formula_with_no_stored_value_is_refused_if_it_is_read(cli):
    workbook = book()
    workbook.active["D9"] = "=B9*2"
    workbook.save("t.xlsx")
    cause = "line 9: column 'balance' has a formula with no stored value"
    assert cause in cli(*FITTING, code=2)
    EXPECTED.save("m.npz")
    assert cause in cli("transform", "m.npz", "t.xlsx", "-o", "z.csv", code=2)
    assert "120 rows" in cli(*FITTING, "--ignore", "balance")


@pytest.mark.parametrize(("stored", "code"), [("{}", 0), ("0", 2)])
def test_a_stored_value_is_read_unless_it_is_a_placeholder(cli, stored, code):
    workbook = book()
    workbook.active["D9"] = "=B9*2"
    workbook.save("first.xlsx")
    value = f"</f><v>{stored.format(FRAME.balance[7])}</v>".encode()
    with zipfile.ZipFile("first.xlsx") as first, zipfile.ZipFile("t.xlsx", "w") as second:
        for name in first.namelist():
            second.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", value, first.read(name)))
    assert ("no stored value" in cli(*FITTING, code=code)) == bool(code)
    if not code:
        close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)


@pytest.mark.parametrize("cell", ["AZ1048576", "XFD1048576", "XFD90"])
def test_a_stray_space_far_from_the_table_is_nothing(cli, cell):
    workbook = book()
    workbook.active[cell] = " "
    workbook.save("t.xlsx")
    assert "120 rows" in cli(*FITTING)
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)


def test_dates_that_a_spreadsheet_half_converted_are_refused(cli):
    days = pd.date_range("2024-01-01", periods=120)
    mixed = [d.replace(month=d.day, day=d.month) if d.day <= 12 else f"{d:%d/%m/%Y}" for d in days]
    book(FRAME.assign(day=mixed)).save("t.xlsx")
    assert "line 3: column 'day' has '2024-02-01" in (text := cli(*FITTING, code=2))
    assert "a spreadsheet may have swapped" in text
    with pytest.raises(ValueError, match="at row 1, whose day and month a spreadsheet may have"):
        sa.erase(FEATURES.assign(day=mixed), s)


def test_other_archives_are_refused(cli):
    EXPECTED.save("t.xlsx")
    assert "but no .xlsx workbook" in cli(*FITTING, code=2)
