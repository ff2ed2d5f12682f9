"""Money, percentages, words and codes among numbers: the same in a file and in a data frame."""

import json

import numpy as np
import pandas as pd
import pytest
from cli_support import FEATURES, FIT, FRAME, X, s
from support import close

import spectral_arl as sa
from spectral_arl._tables.text.amounts import PLAIN, DecimalHints, NumberText

SETTINGS = {"kernel": "linear", "ridge": 0.01, "standardize": True}
CENTS = FRAME.balance
WHOLE = CENTS.abs().round()
EXEMPT = FRAME.index % 9 == 0
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def fit(features):
    return sa.fit(features, FRAME.grade, s, **SETTINGS)


def written(values, positive, negative):
    return values.map(lambda v: (negative if v < 0 else positive).format(abs(v)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$1,007", 1007),
        ("$3.459", 3.459),
        ("-$5", -5),
        ("$-5", -5),
        ("($1,200.50)", -1200.5),
        ("$ (40)", -40),
        ("(40) €", -40),
        ("0.52-", -0.52),
        ("\u22123", -3),
        ("13.5%", 0.135),
        ("-0,5 %", -0.005),
        ("1.234,50 €", 1234.5),
        ("12,- €", 12),
        ("CHF 1'234.50", 1234.5),
        ("R$ 7,5", 7.5),
        ("Rs. 12,34,567", 1234567),
        ("1\u202f234 kr", 1234),
        ("1.5e3 EUR", 1500),
        ("\u0661\u0662\u066b\u0665\u066a", 0.125),
        ("₹१,२३,४५६", 123456),
        ("￥1,200".translate(FULL_WIDTH), 1200),
    ],
)
def test_the_value_of_a_cell(text, value):
    found = NumberText([text, "$ -"], np.ones(2)).read(PLAIN, DecimalHints())[0]
    assert found.tolist() == pytest.approx([value, 0], rel=1e-15)


@pytest.mark.parametrize(
    "text", ["18-25", "3+", "--5", "(5", "-5-", "$5%", "5 kg", "$5K", "CAD1", "10²", "1,23,4", "<5"]
)
def test_what_is_no_number(text):
    assert NumberText([text], np.ones(1)).rows("number") == 0


SPELLINGS = {
    "dollars": (WHOLE, WHOLE.map("${:,.0f}".format)),
    "accounts": (CENTS, written(CENTS, "${:,.2f}", "(${:,.2f})")),
    "a minus behind": (CENTS, written(CENTS, "{:.2f}", "{:.2f}-")),
    "euros": (CENTS, CENTS.map("{:,.2f} €".format).str.translate(str.maketrans(",.", ".,"))),
    "percent": (CENTS / 100, CENTS.map("{}%".format)),
    "full width": (WHOLE, WHOLE.map("{:.0f}".format).str.translate(FULL_WIDTH)),
}


@pytest.mark.parametrize(("values", "texts"), SPELLINGS.values(), ids=SPELLINGS)
def test_files_and_frames_give_the_result_of_plain_numbers(cli, values, texts):
    plain, features = FEATURES.assign(balance=values), FEATURES.assign(balance=texts)
    expected = fit(plain).transform(plain)
    FRAME.assign(balance=texts).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    for model in (fit(features), sa.load("m.npz")):
        close(model.transform(plain), expected, 1e-9)
        close(
            np.vstack([model.transform(features[j : j + 1]) for j in range(8)]), expected[:8], 1e-9
        )
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-9)


def test_the_unit_is_noted_and_remembered(cli):
    dollars = SPELLINGS["dollars"][1]
    FRAME.assign(balance=dollars).to_csv("t.csv", index=False)
    assert "Note: balance: read as amounts of $" in cli("fit", "t.csv", *FIT, "-o", "m.npz")
    model = sa.load("m.npz")
    assert "'balance' as amounts of $" in repr(model)
    with pytest.raises(ValueError, match=r"'€5' at row 0, but is in \$ elsewhere"):
        model.transform(FEATURES[:1].assign(balance="€5"))
    with pytest.raises(ValueError, match="holds percentages, which are read as fractions"):
        model.transform(FEATURES[:1].assign(height="1.7%"))


def test_the_decimal_mark_is_remembered(cli):
    FRAME.assign(balance=SPELLINGS["euros"][1]).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "-o", "m.npz")
    model, row = sa.load("m.npz"), FEATURES[:1].assign(balance="1.250")
    expected = model.transform(row.assign(balance=1250))
    close(model.transform(row), expected, 0)
    row[["city", "balance"]].assign(height=2).to_csv("row.csv", index=False)
    cli("transform", "m.npz", "row.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), model.transform(row.assign(height=2)), 1e-12)
    with pytest.raises(ValueError, match=r"'1\.250' at row 0, which may hold a decimal mark"):
        model.transform(FEATURES[:2].assign(balance=["1.250", "2.5"]))


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_the_first_batch_that_shows_a_decimal_mark_settles_it(cli, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 1)
    monkeypatch.setattr("spectral_arl._tables.sources.dialect._SAMPLE_RECORDS", 2)
    (model := fit(FEATURES)).save("m.npz")
    rows, words = FEATURES[:3].assign(height=2), ["transform", "m.npz", "t.csv", "-o", "z.csv"]
    rows.assign(balance=["1", "2,5", "1,250"]).to_csv("t.csv", index=False)
    cli(*words)
    expected = model.transform(rows.assign(balance=[1, 2.5, 1.25]))
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-12)
    rows.assign(balance=["1", "1.250", "2,5"]).to_csv("t.csv", index=False)
    assert "'2,5', but the decimal mark of the column is '.'" in cli(*words, code=2)


@pytest.mark.parametrize("batch", [1, 2**23])
@pytest.mark.parametrize(
    ("fitted", "other", "text", "value"),
    [
        (CENTS, "2,5", "1.250", 1.25),
        (CENTS, "$2,5", "$1,250", 1250),
        (SPELLINGS["euros"][1], "2.5", "1.250", 1250),
    ],
)
def test_no_other_row_changes_a_number(cli, monkeypatch, batch, fitted, other, text, value):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", batch)
    (model := fit(FEATURES.assign(balance=fitted))).save("m.npz")
    rows = FEATURES[:2].assign(height=2, balance=[other, text])
    close(model.transform(rows[1:]), model.transform(rows[1:].assign(balance=value)), 0)
    with pytest.raises(ValueError, match="at row 1, which may hold a decimal mark"):
        model.transform(rows)
    rows.to_csv("t.csv", index=False)
    assert "--decimal" in cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)


@pytest.mark.parametrize(
    "form", ["${:.1f}K", "{:.0f} kg", "{:.0f}lbs", "R {:,.2f}", "{:.1f} mg/dL"]
)
def test_a_unit_that_is_not_read_is_named(cli, form):
    texts = CENTS.abs().map(form.format)
    with pytest.raises(ValueError, match=r"at row 0, .* Write plain numbers, all in one unit"):
        fit(FEATURES.assign(balance=texts))
    FRAME.assign(balance=texts).to_csv("t.csv", index=False)
    assert "all in one unit" in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)


@pytest.mark.parametrize(("form", "count"), [("{} months", 3), ("0{}xx", 30), ("20{} Ford", 30)])
def test_labels_that_start_with_a_number_stay_categories(form, count):
    texts = [form.format(10 + j % count) for j in range(120)]
    assert len(fit(FEATURES.assign(code=texts)).feature_names) == 5 + count


@pytest.mark.parametrize(
    ("values", "odd", "are_codes"),
    [
        (FRAME.index % 30 + 250, ["V57"], True),
        (CENTS, ["<0.5"], False),
        (CENTS.abs(), ["l2.5", "O5"], True),  # which must not get the column left out
    ],
)
def test_categories_are_advised_only_for_what_may_be_codes(cli, values, odd, are_codes):
    texts = [*odd, *map(str, values[len(odd) :])]
    with pytest.raises(TypeError, match=f"'{odd[0]}' at row 0") as caught:
        fit(FEATURES.assign(balance=texts))
    FRAME.assign(balance=texts).to_csv("t.csv", index=False)
    printed = cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    assert ("categorical" in str(caught.value)) == ("--categorical" in printed) == are_codes


DAYS = pd.Series(pd.date_range("2024-01-01", periods=120))
UNTIDY = {
    "spaces": (["Y", "N", None], ["Y", "N", " ", "Y ", " N", ""]),
    "numbers among labels": (["1.0", "1.125", "x"], [1, 1.125, "x"]),
    "padded dates": (DAYS.mask(EXEMPT), DAYS.dt.strftime(" %Y-%m-%d ").mask(EXEMPT, " ")),
    "dates among text": (DAYS.mask(EXEMPT), DAYS.astype(object).mask(EXEMPT, "NA")),
}


@pytest.mark.filterwarnings("ignore:.*look like numbers")
@pytest.mark.parametrize("pair", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_frame_is_read_as_its_file_is(cli, pair):
    tidy, untidy = (
        FEATURES.assign(more=np.resize(np.array(v, object), 120) if isinstance(v, list) else v)
        for v in pair
    )
    (model := fit(tidy)).save("m.npz")
    expected = model.transform(tidy)
    close(model.transform(untidy), expected, 0)
    close(fit(untidy).transform(untidy), expected, 1e-9)
    untidy.to_csv("t.csv", index=False)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-9)


def test_a_gap_takes_no_spelling_from_another_row(cli):
    (model := fit(FEATURES.assign(city=FRAME.city.mask(EXEMPT)))).save("m.npz")
    FEATURES[:3].assign(city=["n/a.", "n/a.", "n/a"]).to_csv("t.csv", index=False)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy()[2:], model.transform(FEATURES[2:3].assign(city="")), 1e-9)


def test_a_word_among_dates_can_be_a_gap(cli):
    FRAME.assign(day=DAYS.astype(str).mask(EXEMPT, "Pending")).to_csv("t.csv", index=False)
    assert "--missing" in cli("fit", "t.csv", *FIT, "-o", "m.npz", code=2)
    assert "dates; 14 missing" in cli("fit", "t.csv", *FIT, "--missing", "Pending", "-o", "m.npz")


@pytest.mark.parametrize(
    ("form", "odd", "message"),
    [
        ("${}", "€5", "one currency or unit"),
        ("{}%", "5", "one currency or unit"),
        ("{}", "5 kg", "number is needed|numbers are needed"),
        ("{}", "5,5", "decimal mark of the column is '.'"),
    ],
)
def test_mixed_units_are_refused(cli, form, odd, message):
    texts = CENTS.map(form.format).mask(EXEMPT, odd)
    with pytest.raises((ValueError, TypeError), match=f"'{odd}' at row 0.*({message})"):
        fit(FEATURES.assign(balance=texts))
    FRAME.assign(balance=texts).to_csv("t.csv", index=False)
    assert f"line 2: column 'balance' has '{odd}'" in cli(
        "fit", "t.csv", *FIT, "-o", "m.npz", code=2
    )


def test_points_in_other_columns_do_not_give_euros_three_decimals(cli):
    (model := fit(FEATURES)).save("m.npz")
    rows = FEATURES[:2].assign(balance=["2.463 €", "1.250,50 €"])
    rows.to_csv("t.csv", index=False)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    expected = model.transform(rows.assign(balance=[2463, 1250.5]))
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-9)
    rows[:1].to_csv("t.csv", index=False)
    assert "--decimal" in cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)


def test_a_currency_cannot_change_between_batches(cli, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 1)
    fit(FEATURES).save("m.npz")
    FEATURES[:2].assign(balance=["$5", "€5"]).to_csv("t.csv", index=False)
    assert "but is in $ elsewhere" in cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)


@pytest.mark.parametrize("kind", [object, str])
def test_a_word_among_numbers_gets_its_own_indicator(cli, kind):
    gaps = FRAME.index % 9 == 1
    column = CENTS.astype(kind).mask(EXEMPT, "Exempt").mask(gaps, "NA")
    column[0] = "EXEMPT"
    median = CENTS[~EXEMPT & ~gaps].quantile(0.5, "lower")
    by_hand = FEATURES.assign(balance=CENTS.mask(EXEMPT | gaps, median))
    by_hand = by_hand.assign(word=pd.Series(EXEMPT) * 1.0, gap=pd.Series(gaps) * 1.0)
    settings, features = {"kernel": "linear", "ridge": 0}, FEATURES.assign(balance=column)
    expected = sa.fit(by_hand, FRAME.grade, s, **settings).transform(by_hand)
    FRAME.assign(balance=column).to_csv("t.csv", index=False)
    text = cli("fit", "t.csv", *FIT[:-1], "0", "-o", "m.npz")
    assert "14 rows of 'Exempt' get an indicator; 14 missing" in text
    for model in (sa.fit(features, FRAME.grade, s, **settings), sa.load("m.npz")):
        assert model.feature_names[-3:] == ["balance", "balance=Exempt", "balance is missing"]
        assert "'Exempt' in 'balance'" in repr(model)
        close(
            np.vstack([model.transform(features[j : j + 1]) for j in range(3)]), expected[:3], 1e-8
        )
        close(model.transform(FEATURES[2:9]), expected[2:9], 1e-8)
    cli("transform", "m.npz", "t.csv", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-8)
    FEATURES.assign(balance="Waived").to_csv("t.csv", index=False)
    assert "'Waived', where numbers are needed" in cli(
        "transform", "m.npz", "t.csv", "-o", "z.csv", code=2
    )


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_words_for_a_gap_are_given_once_and_remembered(cli, name):
    gapped = FEATURES.mask(np.c_[EXEMPT, np.roll(EXEMPT, 1), np.roll(EXEMPT, 2)])
    marked = gapped.fillna({"height": -999, "city": "unknown"})
    marked["balance"] = gapped.balance.map(str).replace("nan", "Exempt")
    getattr(FRAME.assign(**marked), f"to_{name[2:]}")(name, index=False)
    words = ["--missing", "exempt", "--missing", "Unknown", "--missing", "-999"]
    cli("fit", name, *FIT, *words, "-o", "m.npz")
    expected = fit(gapped).transform(gapped)
    close(sa.load("m.npz").transform(marked), expected, 1e-9)
    cli("transform", "m.npz", name, "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-9)


def test_codes_of_which_some_are_digits_are_categories(cli):
    codes = np.resize([*(f"{250 + k}" for k in range(26)), "250.83", "V57", "E888", "A/5 21"], 120)
    FRAME.assign(code=codes).to_csv("t.csv", index=False)
    cli("fit", "t.csv", *FIT, "--lam", "0", "-o", "m.npz")
    expected = sa.fit(FEATURES.assign(code=codes), FRAME.grade, s, lam=0, **SETTINGS)
    assert sa.load("m.npz").feature_names == expected.feature_names
    assert expected.feature_names[5:] == [f"code={code}" for code in sorted(set(codes))]


def test_money_as_a_target():
    expected = sa.fit(X, CENTS, s, **SETTINGS).transform(X)
    texts = SPELLINGS["accounts"][1]
    close(sa.fit(X, sa.Numeric(texts), s, **SETTINGS).transform(X), expected, 1e-9)
    with pytest.warns(UserWarning, match="Y is text such as .* which was read as numbers"):
        close(sa.fit(X, texts, s, **SETTINGS).transform(X), expected, 1e-9)


def test_bare_numbers_as_text_are_categories_unless_they_are_too_many():
    with pytest.warns(UserWarning, match="each of its 3 values is a category"):
        fit(FEATURES.assign(code=np.resize(["250.01", "401.9", "428"], 120)))
    plain = FEATURES.assign(balance=CENTS.abs())
    text = plain.astype({"balance": str})
    close(fit(text).transform(text), fit(plain).transform(plain), 1e-12)


def test_the_faults_of_all_columns_are_reported_together(cli, monkeypatch):
    table = FRAME.astype(object).assign(day="01/02/2024", fee=CENTS.map("${}".format))
    table.loc[3, "height"], table.loc[4, "balance"], table.loc[5, "fee"] = "tall", "5 kg", "€5"
    table.loc[6, "sex"] = None
    table.to_csv("t.csv", index=False)

    def faults(*words):
        return [line.split("'")[1] for line in cli(*words, code=2).splitlines()]

    assert faults("fit", "t.csv", *FIT, "-o", "m.npz") == ["height", "balance", "day", "fee", "sex"]
    assert faults("audit", "t.csv", "--columns", "fee", "--sensitive", "sex") == ["fee", "sex"]
    assert faults("cca", "t.csv", "--features", "day", "--y", "fee") == ["day", "fee"]
    with pytest.raises(TypeError) as caught:
        fit(table[["height", "balance", "day", "fee"]])
    assert len(str(caught.value).splitlines()) == 4
    fit(FEATURES).save("m.npz")
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 1)
    words = "transform", "m.npz", "t.csv", "-o", "z.csv"
    assert faults(*words) == ["height", "balance"]
    table[["id", "city"]].to_csv("t.csv")
    assert "has no columns 'height', 'balance'" in cli(*words, code=2)


@pytest.mark.filterwarnings("ignore:.*certificate")
def test_a_word_only_in_the_rows_of_a_certificate_shapes_nothing(cli):
    from spectral_arl._encoders.certified.holdout import held_out_rows

    table = pd.concat([FRAME.drop(columns="id")] * 10, ignore_index=True)
    table[["height", "balance"]] = np.random.default_rng(0).normal(size=(1200, 2))  # no copies
    held = held_out_rows(sa.Certified(), 0, np.arange(1200))
    table["balance"] = table.balance.astype(str).mask(held & (table.index % 5 == 0), "Exempt")
    table.to_csv("t.csv", index=False)
    flags = ["--adversary", "any", "--levels", "2", "--json"]
    assert not json.loads(cli("fit", "t.csv", *FIT, *flags, "-o", "m.npz"))["fills"]
    model = sa.fit(
        table[list(FEATURES)], table.grade, table.sex, adversary=sa.Certified(levels=2), **SETTINGS
    )
    assert model.feature_names == sa.load("m.npz").feature_names == fit(FEATURES).feature_names


def test_a_label_that_is_a_word_for_a_gap_is_not_called_empty(cli):
    printed = cli("fit", "clean.csv", *FIT, "--missing", "low", "-o", "m.npz", code=2)
    assert "'grade' has an empty cell or a --missing word" in printed


def test_counts_with_an_open_end_are_categories_in_a_file_and_a_frame(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"children": rng.choice(["0", "1", "2", "3+"], 200)})
    table = table.assign(x=rng.normal(size=200), s=rng.choice(["f", "m"], 200))
    table.to_csv("t.csv", index=False)
    cli("erase", "t.csv", "--sensitive", "s", "-o", "e.npz")
    names = ["children=0", "children=1", "children=2", "children=3+", "x"]
    for eraser in (sa.load("e.npz"), sa.erase(table[["children", "x"]], table.s)):
        assert list(eraser.feature_names) == names
