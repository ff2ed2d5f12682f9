"""Whole numbers that may be classes or a quantity, in each of the ways in."""

import json

import numpy as np
import pandas as pd
import pytest
from support import close, make

import spectral_arl as sa
from spectral_arl._data.whole_numbers import interpret
from spectral_arl._input.matrices import read_rows

rng = np.random.default_rng(0)
AGE, SITE = rng.integers(18, 68, 2000), rng.integers(0, 21, 2000)
X = make(2000, 30)[0]
X[:, 0] += (AGE - 40) / 10
X[:, 1] += ((AGE - 40) / 15) ** 2
X[:, 5:] += rng.normal(size=(21, 25))[SITE]
GRADE = np.clip(np.round(10 + 3 * X[:, 2] + 2 * X[:, 3] + rng.normal(size=2000)), 0, 20).astype(int)
TABLE = pd.DataFrame(X).add_prefix("x").assign(age=AGE, site=SITE, grade=GRADE)
FEATURES = list(TABLE)[:30]


@pytest.mark.parametrize("rows", [300, 2000])
@pytest.mark.parametrize(("name", "classes"), [("age", False), ("grade", False), ("site", True)])
def test_the_data_decides(name, classes, rows):
    assert interpret(TABLE[name].to_numpy()[:rows], read_rows(X[:rows])).classes == classes


def test_chance_copies_and_repeated_people_make_no_classes():
    noise = [rng.integers(0, 6 + 2 * k, 400) for k in range(20)]
    assert not any(interpret(values, read_rows(X[:400])).classes for values in noise)
    person = np.repeat(np.arange(200), 5)
    assert not interpret(AGE[person], read_rows(X[person])).classes
    visits = read_rows(X[person] + 0.05 * rng.normal(size=(1000, 30)))
    assert not interpret(AGE[person], visits, person).classes


def test_the_command_line_says_what_it_chose(cli):
    TABLE.to_csv("t.csv", index=False)
    words = ["fit", "t.csv", "--target", "grade", "--kernel", "linear", "-o", "m.npz", "--json"]
    report = json.loads(cli(*words, "--sensitive", "age,site"))
    how = {column["name"]: column["read_as"] for column in report["columns"]}
    assert [how[name].split()[0] for name in ("grade", "age", "site")] == [
        "numbers,",
        "numbers,",
        "21",
    ]
    assert "in no order" in how["site"]
    assert report["validation"]["target_mse"] < 0.15

    cli(*words, "--sensitive", "age", "--nonlinear", "age", "--ignore", "site")
    S = sa.Numeric(AGE, nonlinear=True)
    expected = sa.fit(X, sa.Numeric(GRADE), S, kernel="linear", standardize=True)
    close(sa.load("m.npz").transform(X), expected.transform(X), 1e-9)
    assert "--nonlinear is for columns of --sensitive" in cli(
        *words[:-1], "--sensitive", "age", "--nonlinear", "x0", code=2
    )


@pytest.mark.parametrize("scale", [1, 0.37])
def test_arbitrary_codes_among_the_columns_are_hidden_as_classes(scale):
    with pytest.warns(UserWarning, match="21 values, which were read as classes"):
        Z = sa.sklearn.Eraser(sensitive_columns=30).fit_transform(np.c_[X, scale * SITE])
    close(
        np.array([Z[code == SITE].mean(axis=0) - Z.mean(axis=0) for code in range(21)]).ravel(),
        np.zeros(21 * 30),
        1e-9,
    )
    with pytest.warns(UserWarning, match="50 values, which were read as a number"):
        assert (
            sa.sklearn.Eraser(sensitive_columns="age").fit(TABLE[[*FEATURES, "age"]]).eraser_.rank
            == 1
        )


def test_integers_stay_classes_in_fit_with_a_warning_where_a_number_keeps_more():
    grade, sex = np.clip(GRADE, 2, 18), X[:, 4] > 0
    with pytest.warns(UserWarning, match=r"Y was read as 17 classes.*sa.Numeric\(Y\)"):
        assert len(sa.fit(X, grade, sex, kernel="linear").classes) == 17
    with pytest.warns(UserWarning, match="takes 1 of the 30 dimensions of X, not 16"):
        sa.fit(X, X[:, 4], AGE // 3, kernel="linear")
    assert len(sa.fit(X, SITE % 17, sex, kernel="linear").classes) == 17
