"""Kernels. Their parameters mean what they mean in scikit-learn.

A kernel is evaluated in three steps, so that the work on each row is done once: rows are scaled by
`_unit` into points, points become operands, and `_between` combines two sets of operands.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for

from .. import _checks


class Kernel:
    """The linear kernel k(x, y) = x'y, and the base of the others."""

    _name: ClassVar[str] = "linear"
    _centred: ClassVar[bool] = True  # whether shifting X leaves the encoder unchanged

    def _unit(self) -> float:
        return 1.0

    def _left(self, xp: Any, points: Array) -> Array:
        return points

    def _right(self, xp: Any, points: Array) -> Array:
        return points

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        """A new array with the kernel's value for each pair."""
        return ops.matmul(left, right.T)


@dataclass(frozen=True)
class Linear(Kernel):
    pass


def _check_gamma(kernel: "Scaled") -> None:
    if kernel.gamma is not None:
        object.__setattr__(kernel, "gamma", _checks.number("gamma", kernel.gamma, open_low=True))


@dataclass(frozen=True)
class RBF(Kernel):
    """k(x, y) = exp(-gamma |x - y|^2).

    Parameters
    ----------
    gamma : float, optional
        By default 1 / (the mean squared distance between rows), unless validation finds better.

    Examples
    --------
    >>> RBF(gamma=1 / 16)
    RBF(gamma=0.0625)
    """

    gamma: float | None = None
    _name: ClassVar[str] = "rbf"

    def __post_init__(self) -> None:
        _check_gamma(self)

    def _unit(self) -> float:
        return math.sqrt(2 * (self.gamma or 1))

    # With two more columns on each operand, one product gives u'v - |u|^2 / 2 - |v|^2 / 2.
    def _left(self, xp: Any, points: Array) -> Array:
        half = -0.5 * xp.sum(points * points, axis=1, keepdims=True)
        return xp.concat([points, half, xp.ones_like(half)], axis=1)

    def _right(self, xp: Any, points: Array) -> Array:
        half = -0.5 * xp.sum(points * points, axis=1, keepdims=True)
        return xp.concat([points, xp.ones_like(half), half], axis=1)

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        return ops.exp_product(left, right)

    def _frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Host:
        return rng.standard_normal(shape)


@dataclass(frozen=True)
class Laplacian(Kernel):
    """k(x, y) = exp(-gamma |x - y|_1).

    Parameters
    ----------
    gamma : float, optional
        By default 1 / (the mean city-block distance between rows), unless validation finds better.

    Examples
    --------
    >>> Laplacian(gamma=0.1)
    Laplacian(gamma=0.1)
    """

    gamma: float | None = None
    _name: ClassVar[str] = "laplacian"

    def __post_init__(self) -> None:
        _check_gamma(self)

    def _unit(self) -> float:
        return self.gamma or 1

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        return ops.xp.exp(-ops.l1_distances(left, right))

    def _frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Host:
        return rng.standard_cauchy(shape)


@dataclass(frozen=True, kw_only=True)
class Polynomial(Kernel):
    """k(x, y) = (gamma x'y + coef0)^degree.

    Parameters
    ----------
    degree : int
    gamma : float, optional
        By default 1 / (the mean squared length of a row), unless validation finds better.
    coef0 : float
        Not negative, or the kernel would not be positive semi-definite.

    Examples
    --------
    >>> Polynomial(degree=2)
    Polynomial(degree=2, gamma=None, coef0=1.0)
    """

    degree: int = 3
    gamma: float | None = None
    coef0: float = 1.0
    _name: ClassVar[str] = "polynomial"
    _centred: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _check_gamma(self)
        object.__setattr__(self, "degree", _checks.integer("degree", self.degree))
        object.__setattr__(self, "coef0", _checks.number("coef0", self.coef0, -math.inf))
        if self.coef0 < 0:
            raise ValueError(
                f"A polynomial kernel with coef0={self.coef0} is not positive semi-definite."
                " Use a coef0 of at least 0."
            )

    def _unit(self) -> float:
        return math.sqrt(self.gamma or 1)

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        base = power = ops.matmul(left, right.T) + self.coef0
        for _ in range(self.degree - 1):  # several times faster than pow
            power = power * base
        return power


@dataclass(frozen=True)
class Custom(Kernel):
    """The user's function of two matrices of rows."""

    function: Callable[[Array, Array], Array]
    _name: ClassVar[str] = "custom"
    _centred: ClassVar[bool] = False

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        values = self.function(left, right)
        owner, shape = adapter_for(values), (left.shape[0], right.shape[0])
        if owner is None or tuple(values.shape) != shape:
            raise ValueError(
                f"kernel(A, B) must return an array of shape (len(A), len(B)), here {shape}; got"
                f" {tuple(getattr(values, 'shape', ()))}. It is called with matrices of rows."
            )
        dtype = ops.dtype_name(left)
        if owner.name != ops.name:
            values = ops.from_host(owner.to_host(values), dtype)
        return ops.astype(values, dtype) * 1  # a copy: the solvers overwrite it


Scaled = RBF | Laplacian | Polynomial
KernelArgument = str | Scaled | Callable[[Array, Array], Array]
NAMED: dict[str, type[Kernel]] = {k._name: k for k in (Linear, RBF, Polynomial, Laplacian)}


def as_kernel(kernel: Any) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        return Custom(kernel)
    others = "sa.RBF(...), sa.Polynomial(...), sa.Laplacian(...), or a function kernel(A, B)"
    return NAMED[_checks.choice("kernel", kernel, NAMED, others)]()


def as_argument(kernel: Kernel) -> KernelArgument:
    """`kernel` in the form that a user would pass it."""
    if isinstance(kernel, Scaled):
        return kernel
    return kernel.function if isinstance(kernel, Custom) else "linear"
