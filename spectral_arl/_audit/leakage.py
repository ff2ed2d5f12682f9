"""The leakage of S from Z as a loss, computed in Z's own library so that it has gradients."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, adapter_for, adapter_named

from .._core import checks
from .._core.errors import InvalidTypeError, InvalidValueError
from .._core.precision import EPS, whitener
from .._data.labels import IGNORED
from .._data.layout import Layout
from .._data.rows import ArrayRows
from .._data.values import host_array
from .._data.weights import read_weights
from .._input.labels import read_labels
from .._input.tokens import Tokens

_MOST_TRACED_CLASS_ROWS = 8192  # as each pair of rows is compared


def leakage(Z: Any, S: Any, *, ridge: float = 0.0, sample_weight: Any = None) -> Any:
    """The largest squared canonical correlation of Z with S, as a loss with true gradients.

    It is `Scores.leakage`: the most that a linear adversary explains of S, from 0 to 1. The best
    adversary is solved for inside the loss, so none has to be trained. On n rows even pure noise
    gives about (sqrt(d) + sqrt(columns of S))^2 / n, so a batch needs several times d rows, or a
    ridge. It costs n d^2 operations.

    Parameters
    ----------
    Z : array of shape (n, d) or (..., d)
        Of any library. A NaN in it gives a NaN.
    S : shape (n,) or (n, attributes), or a dict of columns
        As in `fit`. Inside a compiled function, one vector of integer classes, or floats.
    ridge : float
        Added to the variance of each column of Z, as a share of it.
    sample_weight : shape (n,), optional
        Or a mask of tokens, as in `fit`.

    Returns
    -------
    array of shape ()
        In the library and on the device of Z, in float32 or wider. It is 0 if S is constant.

    Examples
    --------
    >>> import numpy as np
    >>> Z = np.array([[0.0], [1.0], [2.0], [3.0]])
    >>> round(float(leakage(Z, ["a", "a", "b", "b"])), 3)
    0.8
    """
    ridge = checks.number("ridge", ridge)
    if not adapter_for(Z):
        Z = _as_numpy(Z)
    ops = adapter_for(Z) or adapter_named("numpy")
    if Z.ndim < 2 or 0 in Z.shape:
        raise InvalidValueError(
            f"Z must have rows and columns; got shape {tuple(Z.shape)}. Use Z[:, None] for one"
            " column."
        )
    given = ops.dtype_name(Z)
    axes = tuple(Z.shape[:-1])
    if "complex" in given:
        raise InvalidTypeError(
            f"Z must hold real numbers; got type {given}. Pass both parts as columns."
        )
    dtype = _working_dtype(ops, given)
    labels = [*(S.values() if isinstance(S, dict) else [S]), sample_weight]
    is_traced = any(ops.is_traced(v) for v in labels if v is not None)
    with ops.context():
        xp = ops.xp
        Z = ops.reshape(Z, (math.prod(axes), Z.shape[-1]))
        if given in ("int32", "int64") or (given == "uint64" and isinstance(Z, np.ndarray)):
            # Far from 0, floats would round their differences away. This move cannot overflow.
            low, high = xp.min(Z, axis=0), xp.max(Z, axis=0)
            Z = Z - xp.minimum(xp.maximum(xp.zeros_like(low), low), high)
        Z = ops.astype(Z, dtype)
        read = _traced_labels if is_traced else _concrete_labels
        Z, roots, basis, rows = read(ops, Z, axes, S, sample_weight)
        if not ridge and 1 < rows <= Z.shape[1] + 1:
            raise InvalidValueError(
                f"Z has {Z.shape[1]} columns and only {rows} rows, so its leakage is 1 whatever S"
                " is, and has no gradient. Use a larger batch, or pass a ridge, such as 1."
            )
        Z = xp.where(roots > 0, Z, xp.zeros_like(Z))
        is_finite = xp.all(xp.isfinite(Z))  # some libraries' factorisations raise on a NaN
        cross = _basis(ops, xp.where(is_finite, Z, xp.zeros_like(Z)), roots, ridge).T @ basis
        square = cross @ cross.T if cross.shape[0] < cross.shape[1] else cross.T @ cross
        return xp.linalg.eigvalsh(square)[-1] + xp.sum(0 * Z)  # which passes on a NaN in Z


def _as_numpy(Z: Any) -> Array:
    """A list, table or sparse matrix as a NumPy array: of integers if it has those, or float64."""
    Z = host_array(Z.toarray() if hasattr(Z, "toarray") else Z, "Z")
    if Z.dtype == object:
        Z = np.array(Z.tolist())
    return Z if Z.dtype.kind in "iu" else Z.astype("float64")


def _working_dtype(ops: Adapter, given: str) -> str:
    """The float type in which to compute for a Z of the type `given`: float32 or wider."""
    if given == "float64":
        return "float64"
    if "float" in given:
        return "float32"
    return ops.default_float()


def _basis(ops: Adapter, X: Array, roots: Array, ridge: float) -> Array:
    """An orthonormal basis of the centred columns of X, shrunk by the `ridge`.

    It is B R^-1, where B is X centred, weighted and standardized, and R'R = B'B + ridge I.

    `roots` are the square roots of weights that add up to 1. A QR factorisation keeps the digits
    that B'B would lose, and the least ridge keeps its gradient finite for dependent columns.
    """
    xp = ops.xp
    eps = EPS[ops.dtype_name(X)]
    n = X.shape[0]
    largest = ops.detach(xp.max(xp.abs(X), axis=0))
    X = X / xp.where(largest > 0, largest, 1 + largest)  # so that its squares stay in range
    mean = xp.sum(roots**2 * X, axis=0)
    B = roots * (X - mean)
    variance = xp.sum(B * B, axis=0)
    varies = variance > (16 * eps * mean) ** 2
    spread = xp.sqrt(xp.where(varies, variance, 1 + 0 * mean))
    B = B * ops.astype(varies, ops.dtype_name(X)) / spread
    below = ops.add_diagonal(xp.zeros_like(mean[:, None] * mean), (ridge + 10 * eps) ** 0.5)
    return xp.linalg.qr(xp.concat([B, below], axis=0))[0][:n, :]


def _concrete_labels(
    ops: Adapter, Z: Array, axes: tuple[int, ...], S: Any, sample_weight: Any
) -> tuple[Array, Array, Array, int]:
    """Read S and the weights on the host, where their values are known.

    Returns the rows of Z that count, the square roots of their shares of the weight, an orthonormal
    basis of the centred S, and the number of rows with any weight.
    """
    dtype = ops.dtype_name(Z)
    rows = ArrayRows("Z", Layout(Z.shape[1]), ops, dtype, data=Z)
    tokens = Tokens.masked(rows, axes, sample_weight, False)
    tokens = tokens.labelled({"S": S})
    count = len(tokens.rows)
    weights = read_weights(tokens.weights, count, "Z")
    weights = np.ones(count) if weights is None else weights
    if not weights.any():
        raise InvalidValueError(
            "sample_weight is zero for every row. Give some rows a positive weight."
        )
    labels = read_labels(tokens.labels(S, "S"), "S", count, rows_name="Z", weights=weights)
    # A small batch may well have more classes than half its rows.
    numbers = tuple(a for a in labels.attributes if a.classes is None)
    replace(labels, attributes=numbers).check(sensitive=False)
    T = labels.block(slice(None))
    shares = weights / weights.sum()
    T = T - T[shares.argmax()]  # so that a constant column is exactly 0
    T = np.sqrt(shares)[:, None] * (T - shares @ T)
    basis = np.hstack([T @ whitener(T.T @ T), np.zeros((count, 1))])  # never empty
    if count < Z.shape[0]:
        Z = ops.xp.take(Z, ops.from_host(np.asarray(tokens.positions), "int32"), axis=0)
    roots = ops.from_host(np.sqrt(shares)[:, None], dtype)
    return Z, roots, ops.from_host(basis, dtype), int(np.count_nonzero(weights))


def _traced_labels(
    ops: Adapter, Z: Array, axes: tuple[int, ...], S: Any, sample_weight: Any
) -> tuple[Array, Array, Array, int]:
    """Read S and the weights inside a compiled function, where their values are not known.

    No shape may then depend on them. It returns the same four things as `_concrete_labels`.
    """
    xp = ops.xp
    dtype = ops.dtype_name(Z)
    count = Z.shape[0]
    weights = xp.ones_like(Z[:, :1])
    if sample_weight is not None:
        weights = ops.astype(_for_each_row(ops, sample_weight, axes, "sample_weight"), dtype)
    S = _for_each_row(ops, S, axes, "S")
    if len(axes) > 1 and ops.dtype_name(S).startswith("int"):
        weights = weights * ops.astype(S[:, :1] != IGNORED, dtype)
    roots = xp.sqrt(weights / xp.sum(weights))
    if "float" in ops.dtype_name(S):
        S = ops.astype(S, dtype)
        return Z, roots, _basis(ops, xp.where(roots > 0, S, xp.zeros_like(S)), roots, 0.0), count
    if S.shape[1] > 1 or count > _MOST_TRACED_CLASS_ROWS:
        raise InvalidValueError(
            "Inside a compiled function, integer classes must be one vector of at most"
            f" {_MOST_TRACED_CLASS_ROWS:,} rows; got shape {tuple(S.shape)}. Pass S one-hot, as"
            " floats."
        )
    # The projection on the classes' indicators, which is its own square.
    same = ops.astype(S == S.T, dtype) * roots.T
    totals = same @ roots
    return Z, roots, roots * same / xp.where(totals > 0, totals, 1 + totals), count


def _for_each_row(ops: Adapter, values: Any, axes: tuple[int, ...], name: str) -> Array:
    """A matrix with a row for each token, from `values` for each token or for each sequence."""
    if not adapter_for(values):
        raise InvalidTypeError(
            f"Inside a compiled function, {name} must be one array; got a {type(values).__name__}."
            " Join several attributes as columns of floats, with classes one-hot."
        )
    xp = ops.xp
    shape = tuple(values.shape)
    if shape == (math.prod(axes),):
        return xp.reshape(xp.asarray(values), (*shape, 1))
    if len(shape) > len(axes):
        own, last = shape[:-1], shape[-1]
    else:
        own, last = shape, 1
    own += (1,) * (len(axes) - len(own))
    if (
        len(own) > len(axes)
        or own[0] != axes[0]
        or any(a not in (b, 1) for a, b in zip(own, axes, strict=True))
    ):
        raise InvalidValueError(
            f"{name} has shape {shape}, but the leading axes of Z are {axes}. Give it an entry for"
            f" each row, or for each sequence. For columns by sequence, pass {name}[:, None, :]."
        )
    values = xp.reshape(xp.asarray(values), (*own, last))
    return xp.reshape(xp.broadcast_to(values, (*axes, last)), (math.prod(axes), last))
