"""Check that an encoder solves its problem, in float64, with only NumPy and SciPy on the host.

An encoder with an RBF kernel is Z(x) = k(x, A) W + b, for some landmarks A. At lam = 0 or 1, these
conditions determine it, but for a rotation:

- each column of Z is the ridge regression of some combination of the labels, which are Y at
  lam = 0, and Y and S at lam = 1;
- Z has a column for each class of Y but one, with mean 0 and identity covariance;
- at lam = 1, Z is uncorrelated with S.

Only A, W and b are read from the encoder. The kernel and the conditions are written out here.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from threadpoolctl import threadpool_limits

import spectral_arl as sa

TOLERANCE = 5e-3
"""The largest error in Z, which has variance 1. Mixed precision aims at 3e-3."""

_SAMPLE = 1000  # rows on which the device's Z is compared with float64
_BLOCK = 2**21  # values of the kernel that a thread holds at once
_HESSIAN_COST = 2e12  # rows x landmarks^2, which takes a workstation a few seconds


def errors(
    encoder: sa.Encoder, X: np.ndarray, y: np.ndarray, s: np.ndarray, asked: dict
) -> dict[str, float]:
    """How far the encoder is from each condition, given the settings that its fit was `asked` for.

    y and s are vectors of classes. The cost is the kernel on 1,000 rows for the exact solver, and
    one pass over all the rows for Nystrom's.
    """
    lam, ridge = asked.get("lam", 1), asked.get("ridge", encoder.ridge)
    if lam not in (0, 1):
        raise ValueError(f"The conditions hold at lam=0 and lam=1; got lam={lam}.")
    features, affine = encoder._projection.map.steps
    kernel = _Kernel(asked.get("kernel", encoder.kernel).gamma, features.landmarks)
    W, Z = affine.weights, np.asarray(encoder.transform(X), "float64")
    Y, S = _indicators(y), _indicators(s)
    labels = Y if lam == 0 else np.hstack([Y, S])

    if isinstance(encoder.solver, sa.Exact):
        # The exact weights add up to zero. If these do not, the outputs will differ.
        kernel, W = _Kernel(kernel.gamma, X), W - W.mean(axis=0)
        unsolved = _exact_residual(W, Z, labels, ridge)
    else:
        unsolved = _newton_step(kernel, X, W, Z, labels, ridge)
    sample = _some_rows(len(X), _SAMPLE)
    found = {
        "outputs": np.abs(kernel(X[sample]) @ W + affine.offset - Z[sample]).max(),
        "solve": np.sqrt(np.mean(unsolved**2, axis=0)).max(),
        "columns": abs(Z.shape[1] - Y.shape[1]),
        "mean": np.abs(Z.mean(axis=0)).max(),
        "covariance": np.abs(Z.T @ Z / len(Z) - np.eye(Z.shape[1])).max(),
    }
    if lam == 1:
        found["correlation with S"] = np.abs(Z.T @ (S / S.std(axis=0)) / len(Z)).max()
    return {name: float(error) for name, error in found.items()}


def violations(found: dict[str, float]) -> list[str]:
    """The names of the `errors` that are too large, or are not numbers."""
    return [name for name, error in found.items() if not error <= TOLERANCE]


class _Kernel:
    """exp(-gamma |x - a|^2) for each row x of its argument and each of the `landmarks` a."""

    def __init__(self, gamma: float, landmarks: np.ndarray) -> None:
        self.gamma, self.landmarks = gamma, np.asarray(landmarks, "float64")
        self._squares = np.sum(self.landmarks**2, axis=1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, "float64")
        exponents = (2 * self.gamma * rows) @ self.landmarks.T
        exponents -= self.gamma * np.sum(rows**2, axis=1, keepdims=True)
        exponents -= self.gamma * self._squares
        return np.exp(exponents, out=exponents)

    def adjoint(self, X: np.ndarray, R: np.ndarray) -> np.ndarray:
        """k(X, A)' R, in blocks that the cores share out, since exp runs on one thread."""
        length = max(1, _BLOCK // len(self.landmarks))

        def part(start: int) -> np.ndarray:
            return self(X[start : start + length]).T @ R[start : start + length]

        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
            return sum(pool.map(part, range(0, len(X), length)))


def _exact_residual(W: np.ndarray, Z: np.ndarray, T: np.ndarray, ridge: float) -> np.ndarray:
    """Z + n ridge W - T C on every row, for the combinations C of the labels T that fit best.

    It is zero at the solution, and its norm bounds that of the error in Z.
    """
    return _unexplained(Z - Z.mean(axis=0) + len(Z) * ridge * W, T)


def _newton_step(
    kernel: _Kernel, X: np.ndarray, W: np.ndarray, Z: np.ndarray, T: np.ndarray, ridge: float
) -> np.ndarray:
    """The change in Z, on some rows, that one step of Newton's method would make.

    The gradient K_nm' (Z - T C) / n + ridge K_mm W is summed over every row, and C is chosen to
    make it least. The problem is quadratic, so the step is the whole error if the Hessian is exact.
    On a large problem that comes from a sample of the rows.
    """
    sums = kernel.adjoint(X, np.hstack([Z - Z.mean(axis=0), T])) / len(X)
    penalty = ridge * kernel(kernel.landmarks)
    sums[:, : Z.shape[1]] += penalty @ W

    K = kernel(X[_some_rows(len(X), max(2 * len(W), int(_HESSIAN_COST / len(W) ** 2)))])
    K -= K.mean(axis=0)
    hessian = K.T @ K / len(K) + penalty
    hessian[np.diag_indices(len(W))] += 10 * np.finfo(float).eps * np.trace(hessian)
    factor = cholesky(hessian, lower=True)

    of_outputs, of_labels = np.hsplit(solve_triangular(factor, sums, lower=True), [Z.shape[1]])
    gradient = _unexplained(of_outputs, of_labels)
    return K @ solve_triangular(factor, gradient, lower=True, trans="T")


def _unexplained(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The residual of a least-squares fit of each column of `values` to the `basis`."""
    return values - basis @ np.linalg.lstsq(basis, values)[0]


def _indicators(classes: np.ndarray) -> np.ndarray:
    """The centred indicators of each class but the first."""
    columns = (classes[:, None] == np.unique(classes)[1:]).astype(float)
    return columns - columns.mean(axis=0)


def _some_rows(rows: int, most: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:most]
