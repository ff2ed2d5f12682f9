"""Bad input gets an error that names the argument, the value and the fix."""

import numpy as np
import pytest
from support import make

import spectral_arl as sa

X, y, s = make()


def spoiled(values, value):
    values = values.astype(object if value is None else float)
    values[3] = value
    return values


def distance(A, B):
    return np.linalg.norm(A[:, None] - B, axis=2)


BAD = [
    ({"X": X[:0], "Y": y[:0], "S": s[:0]}, "X has no rows"),
    ({"X": X[:, :0]}, "X has no rows or no columns"),
    ({"X": X[:, 0]}, r"X must have one row for each sample; got shape \(150,\).*reshape"),
    ({"X": X.reshape(50, 3, 5), "Y": y[:7]}, r"Y has shape \(7,\), but X has shape \(50, 3, 5\)"),
    ({"X": None}, "X has no rows"),
    ({"X": X + 1j}, "X has type complex128"),
    ({"X": X.astype(str)}, "must hold real numbers.*data frame"),
    ({"X": [[1, 2], [3]] * 75}, "rectangular"),
    ({"X": np.ma.masked_greater(X, 2)}, "X has masked entries"),
    ({"X": np.ones_like(X)}, "X is constant"),
    ({"X": np.full_like(X, 0.1), "kernel": "linear"}, "X is constant"),
    ({"X": X * 1e200}, "X holds values whose squares overflow"),
    ({"Y": y[:100]}, "Y has 100 rows, but X has 150"),
    ({"S": [s, s]}, "S has 2 rows, but X has 150.*side by side"),
    ({"S": None}, "S must be a vector or a matrix of labels; got None"),
    ({"S": {}}, "S has no columns"),
    ({"Y": spoiled(y, np.nan)}, "Y contains NaN at row 3"),
    ({"S": spoiled(s, np.inf)}, "S contains inf at row 3"),
    ({"S": {"sex": spoiled(s, None)}}, r"S\['sex'\] contains a missing value at row 3"),
    ({"S": ["a", 1] * 75}, "S holds values of type int and str"),
    ({"Y": np.zeros(150, int)}, "Y is constant"),
    ({"S": np.full((150, 2), 0.5)}, "S is constant"),
    ({"S": y.astype(float)}, r"S holds floats with 3 distinct whole values.*sa.Classes\(S\)"),
    ({"Y": np.arange(150)}, r"Y has 150 distinct values.*sa.Numeric\(Y\)"),
    ({"S": [f"id{i}" for i in range(150)]}, "S has 150 distinct values"),
    ({"S": sa.Numeric(["a", "b"] * 75)}, "S is to be read as a number"),
    ({"Y": sa.Numeric(X[:, 0], nonlinear=True)}, "is for S"),
    ({"lam": 1.5}, "lam must be .* at least 0 and at most 1; got lam=1.5"),
    ({"lam": float("nan")}, "got lam=nan"),
    ({"lam": "0.5"}, "got lam='0.5'"),
    ({"max_leakage": -0.1}, "got max_leakage=-0.1"),
    ({"min_adversary_mse": 1.2}, "min_adversary_mse=1.2 is impossible.*error of 1\\. "),
    ({"lam": 0.5, "max_leakage": 0.1}, "lam=0.5 and max_leakage=0.1.*at most one"),
    ({"n_components": 0}, "got n_components=0"),
    ({"n_components": 1.5}, "got n_components=1.5"),
    ({"ridge": -1}, "got ridge=-1"),
    ({"ridge": None}, "got ridge=None"),
    ({"ridge": 0, "solver": sa.Exact("cholesky")}, 'ridge=0 needs.*method="eigh"'),
    ({"ridge": 0, "solver": sa.Exact("cholesky"), "kernel": "linear"}, "ridge=0 needs"),
    (
        {"ridge": 1e-22, "kernel": sa.Polynomial(degree=2, gamma=1), "solver": sa.Exact()},
        "ridge=1e-22.*raise it",
    ),
    ({"kernel": "gauss"}, "kernel must be one of 'linear', 'rbf'.*got kernel='gauss'"),
    ({"kernel": sa.RBF}, "kernel must be one of"),
    ({"kernel": distance}, "kernel is not positive semi-definite"),
    ({"kernel": distance, "ridge": 100.0}, "kernel is not positive semi-definite"),
    ({"kernel": distance, "solver": sa.Nystrom(20)}, "kernel is not positive semi-definite"),
    ({"kernel": lambda A, B: np.tanh(A @ B.T)}, "kernel is not positive semi-definite"),
    ({"kernel": lambda A, B: A @ (B + 1).T}, "not symmetric"),
    (
        {"kernel": lambda a, b: np.sum(a * b)},
        r"must return an array of shape \(len\(A\), len\(B\)\)",
    ),
    ({"kernel": lambda A, B: np.log(A @ B.T)}, "kernel gives NaN"),
    ({"kernel": "polynomial", "solver": sa.RandomFeatures(8)}, "needs an RBF or Laplacian"),
    ({"solver": "nystrom"}, r"solver must be one of 'auto', or sa.Exact\(\)"),
    ({"solver": sa.Nystrom(X[:9, :3])}, "landmarks has 3 columns"),
    ({"solver": sa.Nystrom(spoiled(X, np.nan))}, r"landmarks\[:, 0\] contains NaN"),
    ({"backend": "tensorflow"}, "got backend='tensorflow'"),
    ({"standardize": "yes"}, "got standardize='yes'"),
    ({"seed": -1}, "got seed=-1"),
    ({"sample_weight": np.ones(3)}, r"sample_weight has shape \(3,\)"),
    ({"sample_weight": -np.ones(150)}, "sample_weight must not be negative; got -1"),
    ({"sample_weight": np.zeros(150)}, "sample_weight is zero for every row"),
    ({"sample_weight": s}, "S is constant"),
    ({"criterion": "fair"}, "got criterion='fair'"),
    ({"criterion": "equalized_odds", "Y": X[:, 0]}, "Y must be one column of classes"),
    ({"criterion": "equalized_odds", "S": y}, "S is constant within the classes of Y"),
    ({"criterion": "equal_opportunity"}, "positive class of Y, one of 0, 1, 2"),
    ({"adversary": "nonlinear", "lam": 0.5}, "cannot be used with lam=0.5"),
    ({"adversary": "nonlinear", "X": X[:50], "Y": y[:50], "S": s[:50]}, "at least 100 rows"),
]


@pytest.mark.parametrize(("change", "message"), BAD, ids=[message[:40] for _, message in BAD])
def test_fit_refuses(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sa.fit(**{"X": X, "Y": y, "S": s} | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sa.RBF(gamma=0), "gamma must be a finite number, above 0; got gamma=0"),
        (lambda: sa.Polynomial(degree=2.5), "got degree=2.5"),
        (lambda: sa.Polynomial(coef0=-1), "coef0=-1.0 is not positive semi-definite"),
        (lambda: sa.Exact("lu"), "got method='lu'"),
        (lambda: sa.Nystrom(0), "got landmarks=0"),
        (lambda: sa.Nystrom(0.5), "got landmarks=0.5"),
        (lambda: sa.Backend(dtype="float16"), "got dtype='float16'"),
        (lambda: sa.Backend(memory_limit="lots"), 'such as "2GiB"'),
        (lambda: sa.Backend("torch", device="tpu"), "got device='tpu'"),
        (lambda: sa.Nonlinear(strength=0), "got strength=0"),
        (lambda: sa.frontier(X, y, s, adversary="nonlinear"), "cannot be used with frontier"),
    ],
)
def test_settings_are_checked_when_they_are_made(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_fitted_objects_refuse():
    front = sa.frontier(X, y, s, kernel="polynomial", ridge=1e-3)
    encoder = front.encoder()
    for call, message in [
        (lambda: encoder.transform(X[:, :4]), "X has 4 columns .* fitted on 5"),
        (lambda: encoder.transform(X[:, 0]), "X has 150 columns"),
        (lambda: encoder.transform(X * 1e200), "too large to transform"),
        (lambda: encoder.evaluate(X, y, np.column_stack([s, s])), "S has 2 columns, but had 1"),
        (lambda: encoder.evaluate(X, y, 0 * s), "S is constant"),
        (lambda: front.curve([0, 2]), "got lam=2"),
        (lambda: front.curve([0], X=X, Y=y), "need X, Y and S; got no S"),
        (lambda: front.encoder(lam=1, X=X, Y=y, S=s), "budget, but there is none"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
