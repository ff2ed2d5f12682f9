"""The commands, and the walk-through as it is written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from privacy_helpers import ROOT, Round, make_sites, needs_extra

import spectral_arl as sa
from spectral_arl._cli.main import main
from spectral_arl._cli.site_schema import read_schema
from spectral_arl.privacy import Release, Schema, View


def blocks(language):
    page = (ROOT / "docs" / "private-sites.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.slow
def test_three_hospitals_and_an_aggregator_as_separate_processes(tmp_path, monkeypatch):
    needs_extra()
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    page = {}
    exec("\n".join(blocks("python")), page)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script, environment = "\n".join(blocks("bash")), os.environ | {"PATH": path}
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Spent epsilon=1 of 2" in done.stdout
    assert Release.load("aggregator/release.npz").schema == page["schema"]
    encoder, (X, y, s) = sa.load("aggregator/encoder.npz"), page["views"](page["patients"](5000))
    assert np.mean(encoder.predict(X) == y) > 0.7
    assert encoder.evaluate(X, y, s).leakage < 0.01
    assert "Privacy: epsilon=1," in repr(encoder)
    exposed = page["release"].frontier().encoder(lam=0)
    assert exposed.evaluate(X, y, s).leakage > 0.05


def test_a_table_is_checked_against_the_manifest(tmp_path, capsys):
    needs_extra()
    pytest.importorskip("pyarrow")
    classes = {"ill": [False, True], "grade": [1, 2], "ward": ["a", "N/A"]}
    labels = View(list(classes), classes=classes)
    begun = Round(make_sites(tmp_path), schema=Schema(View("age"), labels)).publish()
    table = pd.DataFrame({"age": [0.1, 0.2], "ill": [True, False], "grade": [2, 1], "id": [7, 8]})
    table["ward"] = ["a", "N/A"]

    def contribute(rows):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        inputs = [tmp_path / "north", begun.folder / "manifest.json", tmp_path / "rows.csv"]
        arguments = [*inputs, "--keys", *begun.keys, "-o", begun.messages[0]]
        return main(["privacy", "contribute", *map(str, arguments)]), capsys.readouterr().err

    for rows, cause in [
        (table.drop(columns="age"), "no column 'age'"),
        (table.assign(grade=3), "holds 3"),
        (table.assign(ward="?"), "a missing label"),
        (table[:0], "no rows"),
    ]:
        code, error = contribute(rows)
        assert code == 2
        assert re.search(f"Site 'north': .*{cause}", error)
    assert begun.sites[0].budget.rounds == 0
    assert contribute(table) == (0, "")


def test_a_schema_file_with_random_features(tmp_path):
    path = tmp_path / "schema.toml"
    path.write_text(
        'rows_per_person = 2\nY = {columns = ["b"]}\n'
        'X = {columns = ["a"], kernel = "laplacian", gamma = 0.5, random_features = 8, seed = 2}'
    )
    X = View("a", kernel=sa.Laplacian(0.5), solver=sa.RandomFeatures(8), seed=2)
    assert read_schema(path) == Schema(X, View("b"), rows_per_person=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X = {columns = 'a'}", "lacks 'Y'"),
        ("Y = {columns = 'b'}\nX = {columns = 'a', wieght = 2}", r"\[X\]: .* no setting 'wieght'"),
        (
            "Y = {columns = 'b'}\nX = {columns = 'a', gamma = 2}",
            "lacks 'kernel', 'random_features'",
        ),
        ("Y = {columns = 'b'}\nX = {columns = 3}", "found by name"),
        ("[X", "Expected"),
    ],
)
def test_bad_schema_files(tmp_path, text, message):
    (tmp_path / "schema.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"schema\.toml: .*{message}"):
        read_schema(tmp_path / "schema.toml")
