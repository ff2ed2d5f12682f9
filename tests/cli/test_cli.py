"""The commands."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cli_support import BODY, EXPECTED, FEATURES, FIT, FRAME, HEADER, X, s
from support import close, make

import spectral_arl as sa
from spectral_arl._cli.main import main


@pytest.mark.slow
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


def test_transform_streams_and_keeps_text_as_text(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("spectral_arl._tables.sources.delimited._BATCH_CHARACTERS", 300)
    EXPECTED.save("m.npz")
    ids = ["=1+1", "@home", "007", 'é, "q"', "-3", *FRAME.id[5:]]
    new = FEATURES.assign(id=ids, city=np.where(np.arange(120) % 40, FEATURES.city, "Bern"))
    new.to_csv("new.csv", index=False)
    text = cli("transform", "m.npz", "new.csv", "-o", "z.csv", "--id", "id", "--predict")
    assert text.count("never saw") == 1
    assert "city has 3 rows" in text
    out = pd.read_csv("z.csv", dtype={"id": str})
    assert list(out) == ["id", "z0", "z1", "predicted_grade"]
    assert out.id.tolist() == ["'=1+1", "'@home", *ids[2:]]
    with pytest.warns(UserWarning, match="new categories"):
        close(out[["z0", "z1"]].to_numpy(), EXPECTED.transform(new), 1e-12)

    before = (tmp_path / "z.csv").read_bytes()
    new.assign(height=[*new.height[:-1], "tall"]).to_csv("new.csv", index=False)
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


def test_an_audit_needs_no_target(cli):
    cli("fit", "clean.csv", *FIT, "-o", "m.npz")
    FRAME.drop(columns="grade").to_csv("t.csv", index=False)
    assert "only S is audited" in cli("audit", "m.npz", "t.csv")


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


@pytest.mark.skipif(os.name != "posix", reason="needs pipes")
@pytest.mark.slow
def test_a_closed_pipe_changes_neither_the_work_nor_the_exit_code(cli, tmp_path):
    def unread(*words):
        reader, writer = os.pipe()
        os.close(reader)
        command = [sys.executable, "-m", "spectral_arl", *words]
        code = subprocess.run(command, stdout=writer, stderr=writer).returncode
        os.close(writer)
        return code

    (tmp_path / "m.npz").write_bytes(b"old")
    assert unread("fit", "clean.csv", *FIT, "-o", "m.npz") == 0
    close(sa.load("m.npz").transform(FEATURES), EXPECTED.transform(FEATURES), 1e-12)
    assert unread("audit", "m.npz", "clean.csv", "--sensitive", "city", "--fail-on-leak") == 3
    assert unread("fit", "absent.csv", *FIT, "-o", "m.npz") == 2


def test_an_internal_error_is_not_called_the_users_mistake(cli, monkeypatch):
    monkeypatch.setattr(
        "spectral_arl._theory.spectral.fitted_basis", lambda regression: np.ones((99, 2))
    )
    text = cli("fit", "clean.csv", *FIT, "-o", "m.npz", code=1)
    assert "Traceback" in text
    assert "spectral.py" in text
    assert "internal error" in text


def test_advice_names_flags(cli):
    words = ["--target", "grade", "--sensitive", "sex", "--exact", "--memory-limit", "10kB"]
    text = cli("fit", "clean.csv", *words, "-o", "m.npz", code=2)
    assert text.endswith("Use --landmarks.\n")


def test_parquet_vectors_whose_entries_would_share_names(cli):
    W = make(120, 24)[0]
    vectors = pd.DataFrame({"emb": list(W[:, :12]), "emb1": list(W[:, 12:])})
    vectors.join(FRAME[["grade", "sex"]]).to_parquet("v.parquet")
    cli("fit", "v.parquet", *FIT, "-o", "m.npz")
    expected = sa.fit(W, FRAME.grade, s, kernel="linear", ridge=0.01, standardize=True).transform(W)
    close(sa.load("m.npz").transform(vectors), expected, 1e-10)
    cli("transform", "m.npz", "v.parquet", "-o", "z.csv")
    close(pd.read_csv("z.csv").to_numpy(), expected, 1e-10)


def test_a_certified_model_with_crossed_attributes_groups_and_probabilities(cli):
    W, y, group = make(4000)
    table = pd.DataFrame(W).add_prefix("x")
    S = {"sex": np.where(group, "M", "F"), "site": np.where(W[:, 4] > 0, "north", "south")}
    labels, person = np.where(y == 1, "=yes", "no"), np.arange(4000) // 2
    table.assign(**S, good=labels, person=person).to_csv("t.csv", index=False)
    words = ["fit", "t.csv", "--target", "good", "--sensitive", "sex,site", "--kernel", "linear"]
    words += ["--crossed", "--groups", "person", "--adversary", "any", "--levels", 2, "-o", "m.npz"]
    settings = {"kernel": "linear", "standardize": True, "groups": person}
    expected = sa.fit(table, labels, sa.Crossed(S), adversary=sa.Certified(levels=2), **settings)
    assert "no decision has a parity gap above" in cli(*words)
    assert json.loads(cli(*words, "--json"))["certificate"] == expected.certificate.to_dict()
    assert "'sex = F, site = north'" in repr(sa.load("m.npz"))

    cli("transform", "m.npz", "t.csv", "--probabilities", "-o", "z.csv")
    out = pd.read_csv("z.csv")
    assert list(out) == ["z0", "probability_=yes", "probability_no"]
    close(out.to_numpy()[:, 1:], expected.predict_proba(table), 1e-9)
    assert "--levels applies only to --adversary any" in cli(
        *words, "--adversary", "linear", code=2
    )
    cli(
        "erase",
        "t.csv",
        "--sensitive",
        "sex,site",
        "--crossed",
        "--features",
        "x0,x1,x2,x3,x4",
        "-o",
        "e.npz",
    )
    assert sa.load("e.npz").rank == 3


def test_the_rows_of_a_certificate_decide_nothing_about_the_columns(cli):
    rng, held = np.random.default_rng(1), np.random.default_rng(0).permutation(1200) < 300
    skill, sex = rng.normal(size=1200), rng.integers(2, size=1200)
    table = pd.DataFrame({"skill": skill, "city": rng.choice(["Lyon", "Oslo"], 1200), "sex": sex})
    table = table.assign(note="", grade=skill + rng.normal(size=1200) > 0)
    changed = table.assign(city=table.city.mask(held, rng.choice(["LYON", "?", "Bern"], 1200)))
    changed = changed.assign(
        note=np.where(held, "late", ""), skill=table.skill.mask(held & (sex == 1))
    )
    for name, rows in (("a", table), ("b", changed)):
        rows.to_csv(f"{name}.csv", index=False)
        cli("fit", f"{name}.csv", *FIT, "--adversary", "any", "-o", f"{name}.npz")
    a, b = sa.load("a.npz"), sa.load("b.npz")
    assert a.feature_names == b.feature_names == ["skill", "city=Lyon", "city=Oslo"]
    assert np.array_equal(a.transform(table), b.transform(table))


def test_groups_for_erase_and_cca(cli):
    rng, person = np.random.default_rng(0), np.arange(150).repeat(8)
    rows = rng.normal(size=(150, 40))[person] + 0.05 * rng.normal(size=(1200, 40))
    table = pd.DataFrame(rows).add_prefix("x").assign(person=person)
    table.assign(sex=rng.integers(2, size=150)[person]).to_csv("t.csv", index=False)
    first, second = (",".join(f"x{j}" for j in half) for half in (range(20), range(20, 40)))
    erase = "erase", "--sensitive", "sex", "--adversary", "nonlinear", "-o", "m.npz"
    cca = "cca", "--y", second, "--ridge", "auto"

    def found(command, key, *more):
        words = command[0], "t.csv", "--features", first, *command[1:], *more, "--json"
        return np.ravel(json.loads(cli(*words))[key])[0]

    assert found(erase, "held_out_auc", "--groups", "person") < 0.75 < found(erase, "held_out_auc")
    key = "held_out_correlations"
    assert found(cca, key, "--groups", "person") < 0.3 < found(cca, key)
