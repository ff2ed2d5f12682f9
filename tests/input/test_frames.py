"""Data frames as X."""

import numpy as np
import pytest
from oracle import one_hot
from support import SOLVERS, close, make

import spectral_arl as sa

X, y, s = make(d=3)
city = np.array(["Lyon", "Oslo", "Zürich"])[(y + (X[:, 0] > 1)) % 3]
COLUMNS = {"a": X[:, 0], "city": city, "b": X[:, 1], "flag": X[:, 2] > 0}
MATRIX = np.column_stack([X[:, 0], one_hot(city), X[:, 1], X[:, 2] > 0])


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    library = pytest.importorskip(request.param)
    build = getattr(library, "DataFrame", None) or library.table
    return lambda columns: build({k: np.asarray(v).tolist() for k, v in columns.items()})


@pytest.mark.parametrize("name", ["linear", "cholesky", "nystrom"])
def test_text_is_encoded_and_columns_are_matched_by_name(frame, name, tmp_path):
    labels = frame({"y": y, "s": np.where(s, "m", "f")})
    sa.fit(frame(COLUMNS), labels["y"], labels["s"], **SOLVERS[name]).save(tmp_path / "model.npz")
    encoder = sa.load(tmp_path / "model.npz")
    shuffled = frame({"extra": city, **dict(reversed(COLUMNS.items()))})
    close(
        encoder.transform(shuffled), sa.fit(MATRIX, y, s, **SOLVERS[name]).transform(MATRIX), 1e-10
    )
    assert encoder.feature_names == ["a", "city=Lyon", "city=Oslo", "city=Zürich", "b", "flag"]


def test_standardize_leaves_indicators_alone(frame):
    scaled = MATRIX / np.where([1, 0, 0, 0, 1, 1], MATRIX.std(axis=0), 1)
    for name in ("linear", "cholesky"):
        encoder = sa.fit(frame(COLUMNS), y, s, standardize=True, **SOLVERS[name])
        close(
            encoder.transform(frame(COLUMNS)),
            sa.fit(scaled, y, s, **SOLVERS[name]).transform(scaled),
            1e-9,
        )


def test_unseen_categories_are_counted(frame):
    encoder = sa.fit(frame(COLUMNS), y, s, **SOLVERS["linear"])
    moved = np.where(np.arange(150) < 7, "Bern", city)
    with pytest.warns(UserWarning, match=r"X\['city'\] has 7 rows with new categories \('Bern'\)"):
        Z = encoder.transform(frame(COLUMNS | {"city": moved}))
    blank = MATRIX.copy()
    blank[:7, 1:4] = 0
    close(Z, sa.fit(MATRIX, y, s, **SOLVERS["linear"]).transform(blank), 1e-10)


def test_refusals(frame):
    encoder = sa.fit(frame(COLUMNS), y, s, **SOLVERS["linear"])
    gap = np.where(np.arange(150) == 4, None, city)
    for call, message in [
        (
            lambda: encoder.transform(frame({"a": X[:, 0], "city": city})),
            "lacks the columns 'b', 'flag'",
        ),
        (lambda: encoder.transform(MATRIX), "fitted on a data frame with text columns"),
        (
            lambda: encoder.transform(frame(COLUMNS | {"a": city})),
            r"X\['a'\] has 'Oslo' at row 0, where numbers are needed",
        ),
        (
            lambda: sa.Moments().update(
                frame(COLUMNS | {"id": [f"p{i}" for i in range(150)]}), y, s
            ),
            r"X\['id'\].*identifier",
        ),
        (lambda: sa.fit(X, y, frame({"s": gap})), r"S\['s'\] contains a missing value"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_one_pandas_row_is_matched_by_name():
    table = pytest.importorskip("pandas").DataFrame(COLUMNS)
    encoder = sa.fit(table, y, s, **SOLVERS["nystrom"])
    close(encoder.transform(table.iloc[3].iloc[::-1]), encoder.transform(table)[3], 1e-12)


def test_a_column_of_embeddings_is_one_feature_for_each_entry(frame):
    encoder = sa.fit(frame({"e": X}), y, s, **SOLVERS["linear"])
    assert encoder.feature_names == ["e0", "e1", "e2"]
    expected = sa.fit(X, y, s, **SOLVERS["linear"]).transform(X)
    close(encoder.transform(frame({"e": X})), expected, 1e-12)
    with pytest.raises(ValueError, match="length 6, but the model was fitted on length 3"):
        encoder.transform(frame({"e": np.hstack([X, X])}))


def test_digits_that_were_read_as_text_are_numbers_unless_they_may_be_categories(frame):
    def fit(distinct, odd="?"):
        power = np.where(np.arange(150) == 3, odd, (60 + np.arange(150) % distinct).astype(str))
        return sa.fit(frame({"a": X[:, 0], "hp": power}), y, s, lam=0, **SOLVERS["linear"])

    assert fit(40).feature_names == fit(12).feature_names == ["a", "hp", "hp is missing"]
    with pytest.warns(UserWarning, match=r"X\['hp'\] is text.*like numbers\. Convert"):
        fit(12, odd="60")


@pytest.mark.parametrize("kind", [float, bool])
def test_numbered_categories_are_matched_by_value(kind):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "ward": (X[:, 2] > 0).astype(int)})
    encoder = sa.fit(table.astype({"ward": "category"}), y, s, **SOLVERS["linear"])
    close(encoder.transform(table.astype({"ward": kind})), encoder.transform(table), 0)


def test_uneven_lists_matter_only_if_they_are_used():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame(COLUMNS)
    encoder = sa.fit(table, y, s, **SOLVERS["linear"])
    tagged = table.assign(tags=[[1] * (i % 3) for i in range(150)])
    close(encoder.transform(tagged), encoder.transform(table), 0)
    with pytest.raises(TypeError, match=r"X\['tags'\] holds values of type list"):
        sa.fit(tagged, y, s, **SOLVERS["linear"])


def test_vectors_whose_entries_would_share_names_keep_every_feature(frame, tmp_path):
    W, Y, S = make(400, 65)
    columns = {"emb": W[:, :32], "emb2": W[:, 32:64], "emb7": W[:, 64]}
    sa.fit(frame(columns), Y, S, **SOLVERS["linear"]).save(tmp_path / "model")
    encoder, expected = sa.load(tmp_path / "model"), sa.fit(W, Y, S, **SOLVERS["linear"])
    close(encoder.weights, expected.weights, 1e-12)
    assert len(set(encoder.feature_names)) == 65
    close(encoder.transform(frame(dict(reversed(columns.items())))), expected.transform(W), 1e-12)
    for name in columns:  # the others are there only for new rows
        alone = sa.fit(
            frame({name: columns[name], "x": W[:, 0] + W[:, 1] ** 2}),
            Y,
            S,
            lam=0,
            **SOLVERS["linear"],
        )
        rows = columns | {"x": W[:, 5]}
        close(
            alone.transform(frame(rows)),
            alone.transform(frame({k: rows[k] for k in (name, "x")})),
            0,
        )


def test_labels_whose_entries_would_share_names_are_still_matched_by_name():
    S = {"a": X[:, :2] ** 2, "a1": s}
    encoder = sa.fit(X, y, S, lam=0.5, **SOLVERS["linear"])
    close(encoder.evaluate(X, y, dict(reversed(S.items()))), encoder.train, 1e-10)


def test_names_that_are_equal_as_text_are_refused():
    table = pytest.importorskip("pandas").DataFrame(X, columns=[1, "1", "b"])
    with pytest.raises(ValueError, match="several columns named '1'"):
        sa.fit(table, y, s)


def test_a_gap_inside_a_vector_is_named(frame):
    W = np.where((np.arange(150) == 140)[:, None] & [False, True, False], np.nan, X)
    with pytest.raises(ValueError, match=r"X\['e1'\] contains NaN at row 140"):
        sa.fit(frame({"e": W}), y, s)
