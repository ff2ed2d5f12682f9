"""The audit command: with no model, on training rows, and as a page."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import EXPECTED, FEATURES, FIT, FRAME

import spectral_arl as sa
from spectral_arl._base.fingerprint import Fingerprint
from spectral_arl._input.matrices import read_rows


def loans(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    sex, age = rng.choice(["F", "M"], n), rng.integers(20, 70, n)
    score = 0.3 * (age - 45) / 14.4 + rng.normal(size=n)
    approved = np.where(rng.random(n) < np.where(sex == "M", 0.6, 0.2), "yes", "no")
    return pd.DataFrame(
        {"score": score, "approved": approved, "sex": sex, "age": age, "late": rng.random(n) < 0.05}
    )


def test_someone_elses_decisions(cli):
    table = loans()
    table.to_csv("t.csv", index=False)
    flags = "--sensitive", "sex", "--target", "late", "--decisions", "approved", "--json"
    rates = (table.approved == "yes").groupby(table.sex).mean()
    for columns, leaks in ((("--columns", "score"), False), ((), True)):
        report = json.loads(cli("audit", "t.csv", *columns, *flags))
        assert report["gaps"][0]["parity"] == pytest.approx(rates.M - rates.F)
        assert report["leaks"] is leaks


@pytest.mark.parametrize("targets", [["approved"], ["score"], ["late", "score", "approved"]])
def test_a_model_is_judged_by_its_own_predictions_on_all_rows(cli, targets):
    table = loans(500).assign(late=lambda t: t.score > 0.3)
    X = pd.DataFrame(
        {"x": table.score + table.age / 20, "w": table.approved.eq("yes") - table.score}
    )
    model = sa.fit(X, table[targets], table[["sex"]], kernel="linear", lam=0)
    model.save("m.npz")
    X.join(table).to_csv("with.csv", index=False)
    X.join(table.sex).to_csv("without.csv", index=False)
    predicted = pd.DataFrame(model.predict(X), columns=targets).infer_objects()
    for file in ("with.csv", "without.csv"):
        report = json.loads(cli("audit", "m.npz", file, "--json", "--report", "r.html"))
        assert [(g["target"], g["decided_by"]) for g in report["gaps"]] == [
            (y, "model") for y in targets
        ]
        for gap in report["gaps"]:
            own = predicted[gap["target"]]
            if gap["target"] == "score":
                own = own / (table.score if file == "with.csv" else own).std(ddof=0)
                assert gap["clearest"]["value"] == pytest.approx(gap["parity"])
            else:
                own = own == own[0]
                assert (gap["equalized_odds"] is None) == (file == "without.csv")
            assert gap["parity"] == pytest.approx(np.ptp(own.groupby(table.sex).mean()))
        if file == "with.csv" and "approved" in targets:
            rows = (table.sex == "F") & (table.approved == "yes")
            rate = report["by_group"][-1]["groups"][0]["true_positive_rate"]["value"]
            assert rate == pytest.approx(np.mean(predicted.approved[rows] == "yes"))
    given = json.loads(cli("audit", "m.npz", "with.csv", "--decisions", "late", "--json"))
    assert {gap["decided_by"] for gap in given["gaps"]} == {"decisions"}


def test_whole_numbers_are_tried_both_ways_unless_declared(cli):
    loans().to_csv("t.csv", index=False)
    command = "audit", "t.csv", "--columns", "score", "--sensitive", "age", "--json"
    assert "age (number)" in json.loads(cli(*command))["verdict"]
    report = json.loads(cli(*command, "--categorical", "age"))
    assert {finding["attribute"] for finding in report["adversaries"]} == {"age"}


def test_groups(cli):
    rng, patient = np.random.default_rng(2), np.repeat(np.arange(100), 5)
    command, alarms = ("audit", "t.csv", "--columns", "a,b,c", "--sensitive", "coin"), 0
    for _ in range(3):
        Z = rng.normal(size=(100, 3))[patient] + 0.02 * rng.normal(size=(500, 3))
        table = pd.DataFrame(Z, columns=list("abc")).assign(id=patient, coin=patient % 2)
        table.to_csv("t.csv", index=False)
        report = json.loads(cli(*command, "--groups", "id", "--json"))
        assert report["test_groups"] == 50
        alarms += report["leaks"]
    assert alarms <= 1  # each has a chance of 1%
    cli(*command, "--fail-on-leak", code=3)
    cli(*command, "--fail-on-leak", "--groups", "id", code=3 if report["leaks"] else 0)


def test_mistakes(cli):
    EXPECTED.save("m.npz")
    for arguments, message in {
        ("m.npz",): "Give a model and a table",
        ("m.npz", "clean.csv", "--columns", "height"): "one or the other",
        ("m.npz", "clean.csv", "--numeric", "city"): "The model decides",
        ("m.npz", "clean.csv", "--report", "clean.csv"): "would replace the input",
        ("clean.csv", "--decisions", "height", "--sensitive", "sex"): "as --columns",
    }.items():
        assert message in cli("audit", *arguments, code=2)


def test_the_page_of_a_model_with_options_between_the_files(cli):
    EXPECTED.save("m.npz")
    cli("audit", "m.npz", "--report", "r.html", "clean.csv")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "The model was fitted on these rows" in page
    assert "SHA-256 of the saved model" in page


def test_an_eraser_remembers_its_sensitive_columns(cli):
    cli("erase", "clean.csv", "--sensitive", "sex,city", "--crossed", "-o", "e.npz")
    sa.erase(FEATURES, FRAME.sex).save("python.npz")
    for model, names in (("e.npz", {"sex", "city", "city & sex"}), ("python.npz", {"sex"})):
        report = json.loads(cli("audit", model, "clean.csv", "--json"))
        assert {finding["attribute"] for finding in report["adversaries"]} == names
        assert report["on_training_rows"]


def test_training_rows_are_noticed_in_any_order_and_format(cli):
    cli("fit", "clean.csv", *FIT, "-o", "m.npz")
    EXPECTED.save("python.npz")
    FRAME.sample(frac=1, random_state=0).to_parquet("shuffled.parquet")
    FRAME.assign(balance=FRAME.balance[::-1].to_numpy() + 50).to_csv("others.csv", index=False)
    for model in ("m.npz", "python.npz"):
        text = cli("audit", model, "shuffled.parquet")
        assert "was fitted on these rows" in text
        assert "held-out" not in text
        assert "fitted on" not in cli("audit", model, "others.csv")


@pytest.mark.parametrize("values", [2**20, 12, 7, 3])
def test_a_fingerprint_tells_shared_rows_from_rows_that_are_equal_by_chance(values):
    X = np.random.default_rng(values).integers(values, size=(16_000, 4)).astype(float)
    fingerprint = Fingerprint.of(read_rows(X[:8000]))
    assert fingerprint.shared_with(read_rows(X[7999::-1].astype("float32"))) == 8000
    assert fingerprint.shared_with(read_rows(X[8000:])) == 0
    assert fingerprint.shared_with(read_rows(X[8000:10_000])) == 0
    if values > 100:
        assert fingerprint.shared_with(read_rows(X)) == pytest.approx(8000, rel=0.15)
        assert fingerprint.shared_with(read_rows(X[6000:10_000])) == pytest.approx(2000, rel=0.3)
