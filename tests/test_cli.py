"""The command line, and files as people really save them."""

import csv
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
from support import close, make, shared

import spectral_arl as sa
from spectral_arl._cli.main import main

X, y, s = make(120, 3)
FRAME = pd.DataFrame(
    {
        "id": [f"p{i:03}" for i in range(120)],
        "height": np.round(1.7 + X[:, 0] / 10, 2),
        "city": np.array(["Lyon", "New York", "Zürich"])[(y + (X[:, 2] > 0)) % 3],
        "balance": np.round(3000 * X[:, 1], 2),
        "sex": np.where(s, "M", "F"),
        "grade": np.array(["high", "low", "mid"])[y],
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
FEATURES = FRAME[["height", "city", "balance"]]
FIT = ["--target", "grade", "--sensitive", "sex", "--kernel", "linear", "--ridge", "0.01"]
EXPECTED = sa.fit(FEATURES, FRAME.grade, FRAME.sex, kernel="linear", ridge=0.01, standardize=True)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds clean.csv, and returns all that it printed."""
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.csv").write_text(CLEAN, encoding="utf-8")

    def run(*words, code=0):
        assert main([str(word) for word in words]) == code
        printed = capsys.readouterr()
        return printed.out if "--json" in words else printed.out + printed.err

    return run


def test_demo_and_backends(capsys):
    assert main(["demo"]) == 0
    table = np.loadtxt(capsys.readouterr().out.splitlines()[4:10])
    assert table[0, 2] > 3 * table[-1, 2]
    assert table[0, 1] > table[-1, 1] > 0.3
    assert main(["backends", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["backends"]
    assert [b["name"] for b in found] == ["numpy", "cupy", "jax", "torch"]
    assert found[0]["available"]


def test_fit_says_how_it_read_each_column_and_what_it_guarantees(cli):
    text = " ".join(cli("fit", "clean.csv", *FIT, "-o", "m.npz").split())
    for part in ("id left out 120 distinct values", "city feature 3 classes", "linear adversary"):
        assert part in text
    report = json.loads(cli("fit", "clean.csv", *FIT, "-o", "m.npz", "--json"))
    assert report["train"]["target_mse"] == pytest.approx(EXPECTED.train.target_mse)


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
    "index column": FRAME.to_csv(),
    "case": CLEAN.replace("Lyon", "LYON", 2).replace(",F,", ",f,", 3).replace("high", "High.", 1),
    "decomposed accent": CLEAN.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 1),
    "header case": HEADER.replace("sex", "SEX ") + "\n" + BODY,
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_messy_files_give_the_clean_result(cli, tmp_path, content):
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
    "missing number": (
        with_cell("height", "?"),
        "line 2: column 'height' has '?', a missing value",
    ),
    "missing label": (
        with_cell("sex", ""),
        "line 2: column 'sex' has an empty cell, a missing label",
    ),
    "text among numbers": (with_cell("height", "tall"), "'tall', where a plain number is needed"),
    "overflow": (with_cell("height", "1e999"), "not finite"),
    "money": (FRAME.assign(balance="$" + FRAME.balance.astype(str)).to_csv(), "currency"),
    "dates": (FRAME.assign(height="2024-01-31").to_csv(), "which is a date"),
    "ambiguous mark": ("x;sex;grade\n1.250;F;a\n2.500;M;b\n", "--decimal"),
    "short row": (CLEAN + "p999,1.7\n", "line 122 has 2 cells, but the table has 6"),
    "long row": (CLEAN.replace("\np007", "\nx,p007"), "line 9 has 7 cells"),
    "open quote": (CLEAN.replace(",mid\n", ',"mid\n', 1), "quotation mark"),
    "totals": (CLEAN + "Total,1,x,2,F,mid\n", "a row of totals"),
    "same name twice": (CLEAN.replace("height", "city", 1), "two columns are named 'city'"),
    "unnamed column": (CLEAN.replace("height", "", 1), "column 2 has no name"),
    "wrong name": (CLEAN.replace("grade", "grades", 1), "Did you mean 'grades'?"),
    "workbook": ("PK\x03\x04", "Export it as CSV"),
    "too wide": (",".join(f"c{j}" for j in range(20_001)), "the most that are read is 20,000"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_ambiguous_and_broken_files_are_refused_by_cause(cli, tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    assert message in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    assert not (tmp_path / "m.npz").exists()


def test_rows_are_dropped_only_on_request_and_are_counted(cli, tmp_path):
    (tmp_path / "t.csv").write_text(with_cell("height", "NA"), encoding="utf-8")
    assert "dropped 1 of 120 rows" in cli("fit", "t.csv", *FIT, "--drop-missing", "-o", "m.npz")
    assert "119 training rows" in repr(sa.load("m.npz"))
    assert "dropped 1 of 120 rows" in cli("audit", "m.npz", "t.csv", "--drop-missing")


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


def test_transform_streams_and_keeps_text_as_text(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.reader._BATCH_CELLS", 40)
    EXPECTED.save("m.npz")
    ids = ["=1+1", "@home", "007", 'é, "q"', "-3", *FRAME.id[5:]]
    new = FEATURES.assign(id=ids, city=np.where(np.arange(120) % 40, FEATURES.city, "Bern"))
    new.to_csv("new.csv", index=False)
    text = cli("transform", "m.npz", "new.csv", "-o", "z.csv", "--id", "id", "--predict")
    assert text.count("never saw") == 1
    assert "city: 3 rows" in text
    out = pd.read_csv("z.csv", dtype={"id": str})
    assert list(out) == ["id", "z0", "z1", "predicted_grade"]
    assert out.id.tolist() == ["'=1+1", "'@home", *ids[2:]]
    with pytest.warns(UserWarning, match="new categories"):
        close(out[["z0", "z1"]].to_numpy(), EXPECTED.transform(new), 1e-12)

    before = (tmp_path / "z.csv").read_bytes()
    new.assign(height=[*new.height[:-1], None]).to_csv("new.csv", index=False)
    assert "line 121" in cli("transform", "m.npz", "new.csv", "-o", "z.csv", code=2)
    assert (tmp_path / "z.csv").read_bytes() == before
    assert not list(tmp_path.glob(".*"))


def test_audit_frontier_erase_and_cca(cli, tmp_path):
    cli("fit", "clean.csv", *FIT, "--lam", "0", "-o", "m.npz")
    (tmp_path / "dots.csv").write_text(HEADER + "\n" + BODY.replace("\n", ".\n"), encoding="utf-8")
    clean, dotted = (
        json.loads(cli("audit", "m.npz", f, "--json")) for f in ("clean.csv", "dots.csv")
    )
    assert dotted["utility"] == clean["utility"]
    assert "grade: read 'low.' as 'low'" in dotted["notes"]
    cli("audit", "m.npz", "clean.csv", "--sensitive", "city,height", "--fail-on-leak", code=3)

    curve = json.loads(
        cli("frontier", "clean.csv", *FIT, "--test", "dots.csv", "-o", "c.csv", "--json")
    )["curve"]
    close(np.array(curve["test_leakage"]), np.array(curve["leakage"]), 1e-12)
    assert pd.read_csv("c.csv").target_mse.iloc[-1] == pytest.approx(EXPECTED.train.target_mse)

    cli("erase", "clean.csv", "--sensitive", "sex", "--ignore", "grade", "-o", "e.npz")
    cli("transform", "e.npz", "clean.csv", "-o", "e.csv")
    close(pd.read_csv("e.csv").to_numpy(), sa.erase(FEATURES, s).transform(FEATURES), 1e-9)

    report = json.loads(cli("cca", "clean.csv", "--y", "sex,grade", "-o", "c.npz", "--json"))
    close(
        np.array(report["correlations"]),
        sa.cca(FEATURES, FRAME[["sex", "grade"]]).correlations,
        1e-10,
    )
    assert "120 rows" in cli("transform", "c.npz", "clean.csv", "--view", "y", "-o", "z.csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "absent.csv", *FIT, "-o", "m.npz"], "absent.csv: No such file"),
        (["fit", "clean.csv", *FIT, "-o", "clean.csv"], "would replace the input"),
        (["fit", "clean.csv", *FIT, "-o", "no/m.npz"], "a folder that exists"),
        (["fit", "clean.csv", *FIT, "--lam", "2", "-o", "m.npz"], "got lam=2.0"),
        (["fit", "clean.csv", *FIT, "--gamma", "2", "-o", "m.npz"], "--gamma does not apply"),
        (["fit", "clean.csv", *FIT, "--ignore", "sex", "-o", "m.npz"], "'sex' is named twice"),
        (["fit", "clean.csv", *FIT, "--sensitive", "id", "-o", "m.npz"], "like an identifier"),
        (["transform", "clean.csv", "clean.csv", "-o", "z.csv"], "not a file of spectral_arl"),
    ],
)
def test_mistakes_get_one_line(cli, words, message):
    assert message in cli(*words, code=2)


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


def test_a_second_file_of_labels_must_be_in_the_same_order(cli):
    FRAME.drop(columns=["sex", "grade"]).to_csv("x.csv", index=False)
    labels = FRAME[["id", "sex", "grade"]].assign(day="2024-01-31")
    labels.to_csv("labels.csv", index=False, sep=";")
    cli("fit", "x.csv", "--labels", "labels.csv", *FIT, "-o", "m.npz")
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)
    held_out = ["--test", "x.csv", "--test-labels", "labels.csv"]
    assert "test_leakage" in cli("frontier", "x.csv", "--labels", "labels.csv", *FIT, *held_out)
    labels[::-1].to_csv("labels.csv", index=False)
    text = cli("fit", "x.csv", "--labels", "labels.csv", *FIT, "-o", "m.npz", code=2)
    assert "labels.csv, line 2: column 'id' has 'p119', but x.csv has 'p000'" in text


def test_another_column_never_turns_a_decimal_mark_into_thousands(cli, tmp_path):
    sa.fit(pd.DataFrame({"a": X[:, 0]}), y, s, lam=0, kernel="linear").save("m.npz")
    (tmp_path / "t.csv").write_text("a;code\n1,250;1.2\n2,125;1.3\n")
    assert "'1,250' may hold a decimal mark" in cli(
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


def test_an_audit_needs_no_target(cli):
    cli("fit", "clean.csv", *FIT, "-o", "m.npz")
    FRAME.drop(columns="grade").to_csv("t.csv", index=False)
    assert "only S is audited" in cli("audit", "m.npz", "t.csv")


def test_no_private_row_changes_how_the_others_are_read(cli, tmp_path):
    from spectral_arl._tables.reader import TableOptions, read_table

    def read(text, **options):
        (tmp_path / "t.csv").write_text(text)
        return read_table(tmp_path / "t.csv", TableOptions(private=True, **options)).numbers("x")

    assert read('x,y\n1.734,0\n2.000,"1,2"\n').tolist() == [1.734, 2.0]
    assert read("x;y\n1,734;0\n", decimal=",").tolist() == [1.734]
    assert read("1,0\n2,0\n", names=("x", "y")).tolist() == [1, 2]
    assert read("x,y\n").tolist() == []
    with pytest.raises(ValueError, match="--decimal"):
        read("x;y\n1,734;0,5\n")
    with pytest.raises(ValueError, match="line 2: a cell runs on to line 4"):
        read('x,note\n1,"see chart\n2,ok\n3,5ft 11"\n')


def test_a_longer_embedding_is_not_cut_to_fit(cli):
    np.save("e.npy", X)
    np.save("wide.npy", np.hstack([X, X]))
    FRAME[["grade", "sex"]].to_csv("l.csv", index=False)
    cli("fit", "e.npy", "--labels", "l.csv", *FIT, "-o", "m.npz")
    assert "length 6" in cli("transform", "m.npz", "wide.npy", "-o", "z.csv", code=2)
    assert "length 6" in cli("audit", "m.npz", "wide.npy", "--labels", "l.csv", code=2)
    cli("fit", "e.npy", "--labels", "l.csv", "--ignore", "x2", *FIT, "-o", "m.npz")
    assert "Wrote 120 rows" in cli("transform", "m.npz", "e.npy", "-o", "z.csv")


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_cca_transforms_its_own_second_file(cli, suffix):
    views = {"a": X, "b": X[:, :2] ** 3}
    for name, view in views.items():
        np.save(name, view)
        pd.DataFrame(view).add_prefix("c").to_csv(f"{name}.csv", index=False)
    cli("cca", f"a.{suffix}", "--labels", f"b.{suffix}", "-o", "m.npz")
    cli("transform", "m.npz", f"b.{suffix}", "--view", "y", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), sa.cca(*views.values()).transform_y(views["b"]), 1e-9)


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
