"""Files as people really save them."""

import csv
import gzip
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from cli_support import BODY, CLEAN, EXPECTED, FEATURES, FIT, FRAME, HEADER, X, s, y
from support import close, shared

import spectral_arl as sa
from spectral_arl._tables.labels import label_numbers
from spectral_arl._tables.sources.dialect import TableOptions
from spectral_arl._tables.sources.reader import read_table, table_batches


def spaced(value):
    return f"{value:,.2f}".replace(",", "\u00a0").replace(".", ",")


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, no bom": CLEAN.encode("utf-16-be"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.assign(balance=FRAME.balance.map("{:,.2f}".format)).to_csv(index=False),
    "spaced thousands": FRAME.assign(balance=FRAME.balance.map(spaced)).to_csv(
        index=False, sep=";", decimal=","
    ),
    "spaces": CLEAN.replace(",", " , "),
    "spaced quotes": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", " , "),
    "title": "Survey, wave 2\n\n" + CLEAN,
    "padded title": "Survey,,,,,\n,,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\np007", "\n\n  \n,,,,,\np007") + "\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "utf-32": CLEAN.encode("utf-32"),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "a cell of two lines": CLEAN.replace("p007", '"p0"" ,\n07" '),
    "index column": FRAME.to_csv(),
    "case": CLEAN.replace("Lyon", "LYON", 2).replace(",F,", ",f,", 3).replace("high", "High.", 1),
    "decomposed accent": CLEAN.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 1),
    "header case": HEADER.replace("sex", "SEX ") + "\n" + BODY,
}


@pytest.mark.parametrize("batch", [300, 2**23])
@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_messy_files_give_the_clean_result(cli, tmp_path, monkeypatch, content, batch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", batch)
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), EXPECTED.transform(FEATURES), 1e-12)


def with_cell(column, value):
    return FRAME.astype(object).assign(**{column: [value, *FRAME[column][1:]]}).to_csv(index=False)


REFUSED = {
    "no header": (BODY, "looks like data, not names. If the file has no header"),
    "empty": ("", "is empty"),
    "header only": (HEADER, "a header but no rows"),
    "missing label": (
        with_cell("sex", ""),
        "line 2: column 'sex' has an empty cell, a missing label (1 found). Fill it in, or pass"
        " --drop-missing",
    ),
    "text among numbers": (with_cell("height", "tall"), "'tall', where numbers are needed"),
    "overflow": (with_cell("height", "1e999"), "not finite"),
    "day or month": (FRAME.assign(height="01/02/2024").to_csv(), "--dates dmy or --dates mdy"),
    "century": (FRAME.assign(height="13/02/55").to_csv(), "Write years with four digits"),
    "no such day": (
        FRAME.assign(height=[f"2024-02-{30 - k % 9}" for k in range(120)]).to_csv(),
        "line 2: column 'height' has '2024",
    ),
    "ambiguous mark": ("x;sex;grade\n1.250;F;a\n2.500;M;b\n", "--decimal"),
    "short row": (CLEAN + "p999,1.7\n", "line 122 has 2 cells, but the table has 6"),
    "long row": (CLEAN.replace("\np007", "\nx,p007"), "line 9 has 7 cells"),
    "open quote": (CLEAN.replace(",mid\n", ',"mid\n', 1), "quotation mark"),
    "totals": (CLEAN + "Total,1,x,2,F,mid\n", "a row of totals"),
    "totals, and more": (
        CLEAN + "Total (120 rows),1,,2,,\nAverage,1,,2,,\nSource: the ledger,,,,,\n",
        "line 122 is a row of totals and line 124 is a note",
    ),
    "footnote": (CLEAN + "* provisional,,,,,\n", "line 122 is a note"),
    "same name twice": (CLEAN.replace("height", "city", 1), "two columns are named 'city'"),
    "unnamed column": (CLEAN.replace("height", "", 1), "column 2 has no name"),
    "wrong name": (CLEAN.replace("grade", "grades", 1), "Did you mean 'grades'?"),
    "workbook": ("PK\x03\x04", "a damaged workbook"),
    "too wide": (",".join(f"c{j}" for j in range(20_001)), "the most that are read is 20,000"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_ambiguous_and_broken_files_are_refused_by_cause(cli, tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    assert message in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    assert not (tmp_path / "m.npz").exists()


def test_rows_are_dropped_only_on_request_and_for_a_label(cli, tmp_path):
    text = with_cell("sex", "NA").replace(f",{FRAME.balance[5]},", ",?,")
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert "dropped 1 of 120 rows" in cli("fit", "t.csv", *FIT, "--drop-missing", "-o", "m.npz")
    assert "119 training rows" in repr(sa.load("m.npz"))
    assert "dropped 1 of 120 rows" in cli("audit", "m.npz", "t.csv", "--drop-missing")


@pytest.mark.parametrize("name", ["t.csv", "semicolons.csv", "t.parquet"])
def test_gaps_and_dates_are_read_as_in_a_data_frame(cli, name):
    days = pd.Series(pd.to_datetime(19_500 + np.round(90 * X[:, 2]), unit="D"))
    table = FRAME.assign(height=FRAME.height.mask(X[:, 1] > 1), day=days.mask(X[:, 0] > 1))
    table.to_csv("t.csv", index=False)
    table.to_csv(
        "semicolons.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="NA"
    )
    table.to_parquet("t.parquet")
    features = table[[*FEATURES, "day"]]
    expected = sa.fit(features, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True)
    report = json.loads(cli("fit", name, *FIT, "-o", "m.npz", "--json"))
    assert report["fills"]["height"] == table.height.quantile(0.5, "lower")
    close(sa.load("m.npz").transform(features), expected.transform(features), 1e-9)
    expected.save("m.npz")
    cli("transform", "m.npz", name, "-o", "z.parquet", *["--dates", "dmy"] * (name[0] == "s"))
    close(pd.read_parquet("z.parquet").to_numpy(), expected.transform(features), 1e-9)


def test_new_gaps_and_other_units_are_reported_once(cli, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 300)
    EXPECTED.save("m.npz")
    FRAME.assign(
        height=100 * FRAME.height, balance=FRAME.balance.mask(FRAME.index % 10 == 0)
    ).to_csv("t.csv", index=False)
    text = cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    assert text.count("lies far outside") == text.count("balance has 12 missing values") == 1


def test_a_repeated_name_matters_only_if_it_is_read(cli, tmp_path):
    table = pd.concat([FRAME, FRAME[["id", "city"]].set_axis(["note"] * 2, axis=1)], axis=1)
    table.to_csv("t.csv", index=False)
    assert "two columns are named 'note'" in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    cli("fit", "t.csv", *FIT, "--ignore", "note", "-o", "m.npz")
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), EXPECTED.transform(FEATURES), 1e-12)


@pytest.mark.parametrize("odd", ["plain", "two\nlines"])
@pytest.mark.parametrize("output", ["z.csv", "z.csv.gz", "z.parquet"])
def test_identifiers_pass_through_unchanged(cli, output, odd):
    ids = ['0" , red', "a  ", " b, c ", "007", odd, *FRAME.id[5:]]
    FRAME.assign(id=ids).to_csv("t.csv", index=False)
    EXPECTED.save("m.npz")
    cli("transform", "m.npz", "t.csv", "--id", "id", "--predict", "-o", output)
    found = (
        pd.read_parquet(output) if "parquet" in output else pd.read_csv(output, dtype={"id": str})
    )
    assert found.id.tolist() == ids
    assert found.predicted_grade.tolist() == EXPECTED.predict(FEATURES).tolist()


def test_a_late_letter_and_a_damaged_gzip_file(cli, tmp_path):
    late = CLEAN.replace("ü", "u") + BODY.replace("ü", "u") * 20 + BODY
    (tmp_path / "t.csv").write_bytes(late.encode("cp1252"))
    assert "Zürich" in cli("fit", "t.csv", *FIT, "--ignore", "id", "-o", "m.npz")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(late.encode())[:-99])
    assert "damaged gzip file" in cli("fit", "t.csv.gz", *FIT, "-o", "m.npz", code=2)


def test_a_long_file_that_starts_as_ascii_is_read_as_utf_8(cli, tmp_path):
    ids = [f"{row:03}{'a' * 250}" for row in range(18_000)] + ["Zoë"]  # which is past 4 MiB
    table = pd.DataFrame({"id": ids, "x": np.random.default_rng(0).normal(size=len(ids))})
    sa.erase(table[["x"]].assign(z=table.x**2), table.x > 0).save("m.npz")
    table.assign(z=table.x**2).to_csv("t.csv", index=False, encoding="utf-8")
    assert "Windows-1252" not in cli("transform", "m.npz", "t.csv", "--id", "id", "-o", "z.csv")
    assert pd.read_csv("z.csv").id.tolist() == ids
    table.assign(z=table.x**2).to_csv("t.csv", index=False, encoding="cp1252")
    assert "--encoding" in cli("transform", "m.npz", "t.csv", "--id", "id", "-o", "z.csv", code=2)


def test_parquet_is_streamed(cli, tmp_path):
    import pyarrow as pa

    pd.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 4))).add_prefix("x").to_parquet(
        "t.parquet", row_group_size=250_000
    )
    before = pa.total_allocated_bytes()
    most = max(
        pa.total_allocated_bytes() for _ in table_batches(tmp_path / "t.parquet", TableOptions())
    )
    assert most - before < (tmp_path / "t.parquet").stat().st_size / 2


@pytest.mark.parametrize(("letter", "before"), [("é", 1), ("😀", 1), ("😀", 3)])
def test_a_first_letter_at_the_end_of_a_block_is_utf_8(tmp_path, letter, before):
    start = "x,city\n" + "1,abcdefg\n" * 6552 + "2,"
    city = "a" * (2**16 - len(start) - before) + letter
    (tmp_path / "t.csv").write_bytes(f"{start}{city}\n".encode())
    assert read_table(tmp_path / "t.csv", TableOptions()).as_text("city")[-1].as_py() == city


def test_a_private_row_is_read_alike_wherever_it_stands(tmp_path):
    (tmp_path / "t.csv").write_bytes("city,x\n\ufeffa,1\n\ufeffa,2\n".encode())
    table = read_table(tmp_path / "t.csv", TableOptions(private=True))
    assert table.as_text("city").to_pylist() == ["\ufeffa"] * 2


def test_a_column_that_is_mostly_gaps_still_holds_numbers_or_dates(cli):
    table = pd.concat([FRAME.drop(columns="id")] * 40, ignore_index=True)
    rare = (table.index % 400) == 1
    table["bonus"] = pd.Series(table.index + 0.5)[rare]
    table["left"] = pd.to_datetime(table.index.to_series(), unit="D")[rare]
    table.to_csv("t.csv", index=False)
    report = json.loads(cli("fit", "t.csv", *FIT, "-o", "m.npz", "--json"))
    assert report["fills"] == {"bonus": 2001.5, "left": "1975-06-25"}


def test_months_are_times_unless_they_are_declared_classes(cli):
    months = pd.Series(pd.date_range("2010-01-01", periods=120, freq="MS")).mask(X[:, 0] > 1)
    FRAME.assign(month=months.dt.strftime("%b-%Y")).to_csv("t.csv", index=False)
    features = FEATURES.assign(month=months)
    expected = sa.fit(features, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected.transform(features), 1e-9)
    assert "'Apr-2010'" in cli("fit", "t.csv", *FIT, "--categorical", "month", "-o", "m.npz")


def test_faults_among_dates_are_named_with_their_line(cli):
    days = pd.Series(pd.date_range("2020-01-01", periods=360).strftime("%Y-%m-%d"))
    table = pd.concat([FRAME.drop(columns="id")] * 3, ignore_index=True)
    table.assign(day=days.mask(days.index < 60, "pending")).to_csv("t.csv", index=False)
    text = cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    assert "line 2: column 'day' has 'pending', which cannot be read as a date" in text
    table.assign(day=days.mask(days.index == 5)).to_csv("t.csv", index=False)
    audit = ["audit", "t.csv", "--columns", "day", "--sensitive", "sex"]
    assert "line 7: column 'day' has an empty cell" in cli(*audit, code=2)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_parquet_durations_are_days_as_in_a_data_frame(cli, unit):
    wait = pd.Series(pd.to_timedelta(np.round(50 + 9 * X[:, 2]), "h")).dt.as_unit(unit)
    features = FEATURES.assign(wait=wait.mask(X[:, 0] > 1))
    FRAME.assign(wait=features.wait).to_parquet("t.parquet")
    expected = sa.fit(features, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True)
    assert "durations, in days" in cli("fit", "t.parquet", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(features), expected.transform(features), 1e-9)
    cli("transform", "m.npz", "t.parquet", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected.transform(features), 1e-9)


def test_identifiers_keep_their_parquet_types_and_gaps(cli):
    ids = pd.DataFrame(
        {
            "id": np.where(X[:, 0] > 1, None, FRAME.id),
            "at": pd.date_range("2024-01-01", periods=120, tz="Europe/Zurich"),
            "new": X[:, 0] > 0,
            "kind": FRAME.grade.astype("category"),
        }
    )
    pd.concat([ids, FEATURES], axis=1).to_parquet("t.parquet")
    EXPECTED.save("m.npz")
    for output in ("z.parquet", "z.csv"):
        cli("transform", "m.npz", "t.parquet", "--id", "id,at,new,kind", "-o", output)
    pd.testing.assert_frame_equal(pd.read_parquet("z.parquet")[list(ids)], ids)
    assert pd.read_csv("z.csv").kind.tolist() == FRAME.grade.tolist()
    text = cli("transform", "m.npz", "t.parquet", "-o", "z.parquet.gz", code=2)
    assert "name it .csv, not z.parquet.gz" in text


def test_a_comma_in_a_quoted_name_is_no_padding(cli):
    table = FRAME.assign(id=" " + FRAME.id + " ", **{"pay, annual": 1})
    table.to_csv("t.csv", index=False)
    EXPECTED.save("m.npz")
    cli("transform", "m.npz", "t.csv", "--id", "id", "-o", "z.csv")
    assert pd.read_csv("z.csv").id.tolist() == table.id.tolist()


def test_advice_on_a_numeric_target_names_flags(cli):
    fit = ["fit", "clean.csv", "--target", "height", *FIT[2:], "-o", "m.npz"]
    assert "--criterion demographic_parity" in cli(*fit, "--criterion", "equalized_odds", code=2)
    cli(*fit)
    text = cli("transform", "m.npz", "clean.csv", "--probabilities", "-o", "z.csv", code=2)
    assert "as --categorical makes it, or use --predict" in text


def test_parquet_and_npy(cli):
    FRAME.assign(city=FRAME.city.astype("category")).to_parquet("t.parquet")
    cli("fit", "t.parquet", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)

    expected = sa.fit(X, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True)
    np.save("X.npy", X)
    FRAME[["sex", "grade"]].assign(x=list(X)).to_parquet("vectors.parquet")
    for source in (["X.npy", "--labels", "clean.csv"], ["vectors.parquet"]):
        cli("fit", *source, *FIT, "-o", "m.npz")
        close(sa.load("m.npz").transform(X), expected.transform(X), 1e-12)
    expected.save("unnamed.npz")
    cli("transform", "unnamed.npz", "X.npy", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected.transform(X), 1e-12)


@pytest.mark.slow
def test_the_raw_adult_files(cli):
    names = "age,workclass,fnlwgt,education,years,marital,occupation,relationship,race,sex,"
    names += "gain,loss,hours,country,income"
    train, test = shared("adult-train.csv"), shared("adult-test.csv")
    labels = ["--target", "income", "--sensitive", "sex", "--landmarks", "300"]
    assert "32,561 rows" in cli("fit", train, "--names", names, *labels, "-o", "m.npz")
    report = json.loads(cli("audit", "m.npz", test, "--names", names, "--json"))
    assert report["rows"] == 16_281
    assert report["utility"][0]["score"] > 0.82
    assert "income: read '>50K.' as '>50K'" in report["notes"]


def test_another_column_never_turns_a_decimal_mark_into_thousands(cli, tmp_path):
    sa.fit(pd.DataFrame({"a": X[:, 0]}), y, s, lam=0, kernel="linear").save("m.npz")
    (tmp_path / "t.csv").write_text("a;code\n1,250;1.2\n2,125;1.3\n")
    assert "'1,250', which may hold a decimal mark" in cli(
        "transform", "m.npz", "t.csv", "-o", "z.csv", code=2
    )
    cli("transform", "m.npz", "t.csv", "-o", "z.csv", "--decimal", ",")
    close(pd.read_csv("z.csv").to_numpy(), sa.load("m.npz").transform([[1.25], [2.125]]), 1e-12)


def test_transform_loses_no_row_in_silence(cli, tmp_path):
    sa.fit(np.column_stack([X, X[:, 0] > 0]), y, s, kernel="linear").save("m.npz")
    for first in ("0,1,2,0.5", "0.3,NaN,2.5,0.5"):
        (tmp_path / "t.csv").write_text(f"{first}\n1,2,3,4\n")
        assert "looks like data" in cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)
    (tmp_path / "t.csv").write_text("a,b,c,d\n1,2,3,True\n,,,\n5,6,7,false\n")
    assert "skipped 1 rows of empty cells, from line 3" in cli(
        "transform", "m.npz", "t.csv", "-o", "z.csv"
    )
    close(
        pd.read_csv("z.csv").to_numpy(),
        sa.load("m.npz").transform([[1, 2, 3, 1], [5, 6, 7, 0]]),
        1e-12,
    )


def test_parquet_columns_that_cannot_be_read_are_left_out_by_name(cli):
    odd = {"record": [{"a": 1}] * 120, "blob": [b"\xff"] * 120, "ragged": [[1], [1, 2]] * 60}
    FRAME.assign(**odd).to_parquet("t.parquet")
    text = cli("fit", "t.parquet", *FIT, "-o", "m.npz")
    assert all(f"{name}: has no values that can be read" in text for name in odd)
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)


def test_no_private_row_changes_how_the_others_are_read(cli, tmp_path):
    from spectral_arl._tables.sources.dialect import TableOptions
    from spectral_arl._tables.sources.reader import read_table

    def read(text, **options):
        (tmp_path / "t.csv").write_text(text)
        table = read_table(tmp_path / "t.csv", TableOptions(private=True, **options))
        return label_numbers(table.column("x"))

    assert read('x,y\n1.734,0\n2.000,"1,2"\n').tolist() == [1.734, 2.0]
    assert read("x;y\n1,734;0\n", decimal=",").tolist() == [1.734]
    assert read("1,0\n2,0\n", names=("x", "y")).tolist() == [1, 2]
    assert read("x,y\n").tolist() == []
    with pytest.raises(ValueError, match="may hold a decimal mark"):
        read("x;y\n1,734;0,5\n")
    with pytest.raises(ValueError, match="line 2: a cell runs on to line 4"):
        read('x,note\n1,"see chart\n2,ok\n3,5ft 11"\n')


@pytest.mark.parametrize(("separator", "plain_rows"), [("\t", 0), (";", 1500)])
def test_a_point_that_may_separate_thousands_is_never_guessed(cli, tmp_path, separator, plain_rows):
    pay = ["951"] * plain_rows + ["1.675", "7.526", "820"] * 40
    table = pd.DataFrame(
        {"pay": pay, "grade": np.resize(y, len(pay)), "sex": np.resize(s, len(pay))}
    )
    table.to_csv("t.csv", sep=separator, index=False)
    assert "--decimal . or --decimal ," in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    cli("fit", "t.csv", *FIT, "--lam", "0", "--decimal", ",", "-o", "m.npz")
    assert abs(sa.load("m.npz").weights).max() < 0.01


def test_indexes_and_identifiers_are_left_out_though_rows_repeat(cli):
    table = FRAME.assign(PatientId=np.arange(120))
    table = pd.concat([table, table[:5]])
    table.to_csv("t.csv")
    table.to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        cli("fit", name, *FIT, "-o", "m.npz")
        assert sa.load("m.npz").feature_names == EXPECTED.feature_names


@pytest.mark.parametrize("kind", [int, str])
def test_parquet_categories_stay_categories(cli, kind):
    table = FRAME[["height", "grade", "sex"]].assign(ward=pd.Categorical((10 * y).astype(kind)))
    table.to_parquet("t.parquet")
    cli("fit", "t.parquet", *FIT, "-o", "m.npz")
    assert sa.load("m.npz").feature_names == ["height", "ward=0", "ward=10", "ward=20"]
    table.astype({"ward": float}).to_csv("floats.csv")
    assert "read '10.0' as '10'" in cli("transform", "m.npz", "floats.csv", "-o", "z.csv")


def test_headers_of_other_kinds(cli, tmp_path):
    FRAME.rename(columns={"grade": "grade, final"}).to_csv("t.tsv", sep="\t", index_label=False)
    named = ["--target", '"grade, final"', *FIT[2:], "-o", "m.npz"]
    assert "as when R writes row names" in cli("fit", "t.tsv", *named)
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-10)
    FRAME[["city", "sex", "grade"]].to_csv("t.csv", index=False)
    words = ["fit", "t.csv", "--names", "town,sex,grade", *FIT, "-o", "m.npz"]
    assert "looks like a header" in cli(*words, code=2)
    assert "Read 120 rows" in cli(*words, "--skip-rows", "1")


def test_a_blank_line_in_a_table_of_one_column_is_noted(cli, tmp_path):
    cli("fit", "clean.csv", "--features", "city", *FIT, "-o", "m.npz")
    (tmp_path / "t.csv").write_text("city\nLyon\n\nLyon\n")
    assert "skipped 1 rows of empty cells, from line 3" in cli(
        "transform", "m.npz", "t.csv", "-o", "z.csv"
    )


def test_measurements_do_not_pass_for_an_index(cli, tmp_path):
    table = pd.DataFrame({"index": X[:, 0].round(1), "b": X[:, 1], "grade": y, "sex": s})
    table.to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    assert sa.load("m.npz").feature_names == ["index", "b"]
    body = table[["b", "grade", "sex", "sex"]].to_csv(index=False, header=False)
    (tmp_path / "t.csv").write_text(f"b,grade,sex\n{body}")
    assert "line 2 has 4 cells" in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
