"""X with leading axes, and labels for each token or each sequence."""

import numpy as np
import pytest
from support import SOLVERS, close, every_solver, make

import spectral_arl as sa

X, y, s = make(360)
TOKENS, LINEAR = X.reshape(45, 8, 5), SOLVERS["linear"]
MASK = np.arange(8) < 3 + np.arange(45)[:, None] % 6
REAL, SEQUENCE = MASK.ravel(), np.arange(45).repeat(8)
PADDED = np.where(MASK[..., None], TOKENS, np.nan)


def test_labels_for_tokens_and_for_sequences_with_a_mask(xp):
    Y, S = np.where(MASK, y.reshape(45, 8), -100), s[:45]
    rows, flat = xp(PADDED), (X[REAL], y[REAL], S[SEQUENCE][REAL])
    mask = xp(MASK, "int64")
    encoder, expected = (
        sa.fit(rows, xp(Y, "int64"), S, sample_weight=mask, **LINEAR),
        sa.fit(*flat, **LINEAR),
    )
    close(encoder.transform(X), expected.transform(X), 1e-9)
    assert encoder.classes.tolist() == [0, 1, 2]
    close(encoder.evaluate(rows, Y, S, sample_weight=mask), expected.train, 1e-9)
    erased = sa.erase(flat[0], flat[2]).transform(X)
    close(sa.erase(rows, S, sample_weight=mask).transform(X), erased, 1e-9)
    moments = sa.Moments()
    for at in (slice(0, 5), slice(5, 6), slice(6, 45)):
        moments.update(xp(PADDED[at]), Y[at], S[at], sample_weight=MASK[at])
    moments.update(xp(PADDED[:2]), Y[:2], S[:2], sample_weight=0 * MASK[:2])
    assert moments.n_samples == MASK.sum()
    close(moments.eraser().transform(X), erased, 1e-9)
    close(moments.frontier(ridge=1e-3).encoder().transform(X), expected.transform(X), 1e-9)


@every_solver
def test_every_solver_with_weights(settings):
    weights = MASK * (1 + np.arange(45)[:, None] % 2)
    found = sa.fit(PADDED, y.reshape(45, 8), s.reshape(45, 8), sample_weight=weights, **settings)
    expected = sa.fit(X[REAL], y[REAL], s[REAL], sample_weight=weights[MASK], **settings)
    close(found.transform(X), expected.transform(X), 1e-7)


def test_a_sequence_stays_in_one_fold():
    expected = sa.fit(X, y, s, kernel="linear", groups=SEQUENCE)
    assert expected.validation != sa.fit(X, y, s, kernel="linear").validation
    close(sa.fit(TOKENS, y, s, kernel="linear").validation, expected.validation, 1e-12)
    pairs = sa.fit(TOKENS, y, s, kernel="linear", groups=np.arange(45) // 2)
    close(
        pairs.validation, sa.fit(X, y, s, kernel="linear", groups=SEQUENCE // 2).validation, 1e-12
    )


def test_batches_keep_a_sequence_in_one_fold():
    """Each sequence has its own point and a random target, which only a leak could predict."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 1, 100)) + 0.01 * rng.normal(size=(60, 8, 100))
    Y, moments = rng.normal(size=60), sa.Moments()
    for at in np.split(np.arange(60), 6):
        moments.update(rows[at], Y[at], at % 2)
    with pytest.warns(UserWarning, match="no better than a constant"):
        assert moments.frontier().encoder(lam=0).validation.target_mse > 0.6


@pytest.mark.parametrize("sequences", [1, 2, 3])
def test_few_sequences_with_the_defaults(sequences):
    shape = (sequences, -1)
    rows = X.reshape(*shape, 5)
    assert (
        sa.fit(rows, y.reshape(shape), s.reshape(shape), adversary="linear").train.leakage < 1e-10
    )
    assert sa.erase(rows, s.reshape(shape), adversary="nonlinear").rank == 1


def test_every_form_of_labels():
    pd = pytest.importorskip("pandas")
    site, age = np.array(["a", "b", "c"])[y[:45]], X[:45, 0] ** 3
    expected = sa.erase(X, {"site": site[SEQUENCE], "age": age[SEQUENCE]}).transform(X)
    numbers = np.column_stack([site == "a", site == "b", age])
    for S in [
        {"site": site.tolist(), "age": sa.Numeric(age[:, None])},
        {"site": pd.Series(site, index=range(45, 0, -1)), "age": age[SEQUENCE].reshape(45, 8)},
        pd.DataFrame({"site": site, "age": age}),
        [sa.Classes(site), sa.Numeric(age)],
        numbers,
        numbers[:, None, :],
        numbers[SEQUENCE].reshape(45, 8, 3),
    ]:
        close(sa.erase(TOKENS, S).transform(X), expected, 1e-9)
    images = sa.erase(X.reshape(45, 2, 4, 5), numbers[:, None, None])
    close(images.transform(X), expected, 1e-9)


def test_two_views_of_tokens():
    moments = sa.Moments().update(PADDED[..., :3], PADDED[..., 2:] ** 3, sample_weight=MASK)
    close(moments.cca().correlations, sa.cca(X[REAL, :3], X[REAL, 2:] ** 3).correlations, 1e-10)
    with pytest.raises(ValueError, match="Y has shape"):
        sa.Moments().update(TOKENS, TOKENS.reshape(8, 45, 5))
    with pytest.raises(ValueError, match=r"X.reshape\(-1, 5\) for a row for each token"):
        sa.cca(TOKENS, TOKENS)


@pytest.mark.parametrize("shape", [(44,), (8,), (45, 7), (45, 9), (8, 45), (45, 8, 2, 2), ()])
def test_labels_of_another_shape_are_refused(shape):
    with pytest.raises(ValueError, match=r"S has shape .* but X has shape \(45, 8, 5\)"):
        sa.erase(TOKENS, np.ones(shape))


def test_bad_masks_are_refused():
    for mask, message in [
        (0 * MASK, "zero for every row"),
        (-1 * MASK, "negative"),
        (MASK[:, :3], "has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.erase(TOKENS, s, sample_weight=mask)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sa.Classes, lambda v: {"y": v}])
def test_a_label_of_minus_100_leaves_its_token_out(form):
    Y = form(np.where(MASK, y.reshape(45, 8), -100))
    expected = sa.fit(X[REAL], y[REAL], s[REAL], **LINEAR)
    for mask in (None, MASK | (np.arange(8) == 7)):
        encoder = sa.fit(PADDED, Y, s, sample_weight=mask, **LINEAR)
        assert encoder.classes.tolist() == [0, 1, 2]
        close(encoder.transform(X), expected.transform(X), 1e-9)
    close(encoder.evaluate(PADDED, Y, s), expected.train, 1e-9)
    close(sa.leakage(PADDED, Y), sa.leakage(X[REAL], y[REAL]), 1e-12)
    moments = sa.Moments()
    moments.update(PADDED, Y, s)
    moments.update(PADDED, np.full(45, -100), s)
    close(moments.frontier(ridge=LINEAR["ridge"]).encoder().train, expected.train, 1e-9)
    close(sa.erase(PADDED, Y).transform(X), sa.erase(X[REAL], y[REAL]).transform(X), 1e-9)


def test_minus_100_is_a_value_of_a_quantity_and_is_doubted_in_a_matrix():
    values = np.where(REAL, y, -100)
    found, expected = (sa.erase(rows, sa.Numeric(values)) for rows in (TOKENS, X))
    close(found.transform(X), expected.transform(X), 1e-9)
    with pytest.warns(UserWarning, match="S has the label -100, which was read as a class"):
        sa.erase(X, values)
    with pytest.raises(ValueError, match="Every token has the label -100"):
        sa.erase(TOKENS, np.full(45, -100))
