"""The solvers, as users choose them."""

from dataclasses import KW_ONLY, dataclass
from numbers import Number
from typing import Any

import numpy as np

from .. import _checks


@dataclass(frozen=True)
class Exact:
    """No approximation of the kernel. The encoder stores every training row, unless it is linear.

    Parameters
    ----------
    method : {"auto", "cholesky", "eigh", "cg"}
        "cholesky" takes n^3 / 3 operations and half an n x n array. "eigh" is about 20 times
        slower, takes 5 such arrays, and is the only one that allows ``ridge=0``. "cg"
        (preconditioned conjugate gradients) takes some tens of passes over the kernel matrix,
        and recomputes what does not fit in memory. "auto" takes the fastest that applies.
    tol : float
        The residual, relative to the fitted values, at which conjugate gradients stop.

    Examples
    --------
    >>> Exact(method="cholesky")
    Exact(method='cholesky', tol=1e-05)
    """

    method: str = "auto"
    _: KW_ONLY
    tol: float = 1e-5

    def __post_init__(self) -> None:
        _checks.choice("method", self.method, ("auto", "cholesky", "eigh", "cg"))
        object.__setattr__(self, "tol", _checks.number("tol", self.tol, 0, 0.1, open_low=True))


@dataclass(frozen=True)
class Nystrom:
    """The best encoder made of the kernel at m landmarks: n m^2 operations, a few m x m arrays.

    Parameters
    ----------
    landmarks : int or array of shape (m, d)
        How many distinct rows of X to draw, or the rows themselves. The encoder stores them,
        except those that the others already span.

    Examples
    --------
    >>> Nystrom(landmarks=500)
    Nystrom(landmarks=500)
    """

    landmarks: Any = 2000

    def __post_init__(self) -> None:
        given = self.landmarks
        if isinstance(given, Number | str | None) or getattr(given, "ndim", None) == 0:
            object.__setattr__(self, "landmarks", _checks.integer("landmarks", given))

    def __repr__(self) -> str:
        """Without the landmarks' values, which may be people's rows."""
        given = self.landmarks
        shown = given if isinstance(given, int) else f"<rows of shape {np.shape(given)}>"
        return f"Nystrom(landmarks={shown})"


@dataclass(frozen=True)
class RandomFeatures:
    """Random Fourier features of an RBF or Laplacian kernel. The encoder stores no training row.

    Parameters
    ----------
    n_features : int
        The number m of features, rounded up to whole pairs of a sine and a cosine. The cost is
        that of `Nystrom` with m landmarks, which is usually more accurate.

    Examples
    --------
    >>> RandomFeatures(4096)
    RandomFeatures(n_features=4096)
    """

    n_features: int = 4096

    def __post_init__(self) -> None:
        count = _checks.integer("n_features", self.n_features)
        object.__setattr__(self, "n_features", count + count % 2)


Solver = Exact | Nystrom | RandomFeatures


def as_solver(solver: Any) -> Solver | None:
    """None stands for "auto"."""
    if isinstance(solver, Solver):
        return solver
    _checks.choice("solver", solver, ["auto"], "sa.Exact(), sa.Nystrom(), sa.RandomFeatures()")
    return None


def as_ridge(ridge: Any) -> float | None:
    """None stands for "auto"."""
    if isinstance(ridge, str):
        _checks.choice("ridge", ridge, ["auto"], "a number of at least 0")
        return None
    return _checks.number("ridge", ridge)


def needs_eigh(method: str) -> ValueError:
    return ValueError(
        f"ridge=0 needs an eigendecomposition, not method={method!r}."
        ' Use sa.Exact(method="eigh"), or a ridge above 0.'
    )
