"""Kernels. Their parameters mean what they mean in scikit-learn.

A kernel is evaluated in three steps, so that the work on each row is done once. Rows are multiplied
by `_unit`, which absorbs gamma. `_left` and `_right` turn them into the operands of one matrix
product, and `_between` combines two sets of operands. The methods are private because users pass
kernels, but never call them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for

from .._core import checks
from .._core.checks import Immutable
from .._core.errors import InvalidValueError
from .._core.precision import FLOAT32_REACH
from .._files.archive import FileError, Node, Tree
from .steps import Steps, most_steps


class Kernel(ABC):
    """A positive semi-definite function k(x, y) of two rows."""

    _name: ClassVar[str] = "custom"
    _shift_invariant: ClassVar[bool] = False  # whether shifting X leaves the encoder unchanged
    _on_distances: ClassVar[bool] = False  # whether it is a function of x - y alone
    _on_steps: ClassVar[bool] = False  # whether it sees the columns as `Steps`
    _by_products: ClassVar[bool] = False  # whether it is a function of x'y, |x| and |y| alone
    _float32_limit: ClassVar[float] = math.inf  # the most |row * `_unit`|^2 that float32 can take

    def _unit(self) -> float:
        """Return the factor on the rows that absorbs gamma."""
        return 1.0

    def _left(self, xp: Any, points: Array) -> Array:
        """Turn scaled rows into the left operand of `_between`."""
        return points

    def _right(self, xp: Any, points: Array) -> Array:
        """Turn scaled rows into the right operand of `_between`."""
        return points

    @abstractmethod
    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        """Return a new array with the kernel's value for each pair of a left and a right row."""

    def _of_products(self, products: Host, left: Host, right: Host) -> Host:
        """Compute the kernel from the rows' inner `products`, which it may overwrite.

        `left` and `right` are the rows' squared lengths. Only built-in kernels with `_by_products`
        have this method. It lets sparse rows stay sparse.
        """
        raise NotImplementedError

    @property
    def _kind(self) -> str:
        """The name by which `Adapter.kernel_values` knows this kernel, or "" if it does not."""
        kinds = {"rbf": "rbf", "table": "rbf", "laplacian": "laplacian"}
        return kinds.get(self._name, "") if self._is_built_in else ""

    @property
    def _takes_sparse_rows(self) -> bool:
        return self._by_products and self._is_built_in

    @property
    def _needs_gamma(self) -> bool:
        """Whether gamma is still to be chosen from the data."""
        return False

    def _with_gamma(self, factor: float) -> "Kernel":
        """Return this kernel with its gamma, or 1 if it has none yet, multiplied by `factor`."""
        raise NotImplementedError

    def _default_gamma(self, mean: Host, variance: Host, sample: Host) -> float:
        """Return 1 / the mean of what gamma multiplies, from the columns' moments and some rows."""
        raise NotImplementedError

    def _frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Host:
        """Draw frequencies from the kernel's Fourier transform, for random features."""
        raise InvalidValueError(
            f"sa.RandomFeatures needs an RBF or Laplacian kernel; got a {self._name} one."
            " Use solver=sa.Nystrom()."
        )

    def _for_library(self, name: str) -> "Kernel":
        """Return this kernel as it is used in a fit that runs on the array library `name`."""
        return self

    @property
    def _library(self) -> str:
        """An array library in which the kernel is known to work."""
        return "numpy"

    def _adapter_for_matrices(self, ops: Adapter) -> Adapter:
        """Return `ops.for_matrices`, or `ops` if the kernel is written for that library alone."""
        return ops.for_matrices if self._library == "numpy" else ops

    @property
    def _argument(self) -> Any:
        """The kernel in the form that a user would pass it."""
        return self

    @property
    def _is_built_in(self) -> bool:
        """Whether the kernel's name and parameters say all about it, which a subclass's may not."""
        steps = ("_unit", "_left", "_right", "_between")
        kind = NAMED.get(self._name)
        return bool(kind) and all(getattr(type(self), s) is getattr(kind, s) for s in steps)

    def _write(self) -> Tree:
        """Return the saved form, which `read_kernel` reads."""
        if not self._is_built_in:
            return {"name": "custom", "library": self._library}
        parameters = fields(NAMED[self._name])
        return {"name": self._name} | {f.name: getattr(self, f.name) for f in parameters}


@dataclass(frozen=True)
class Linear(Kernel):
    """The linear kernel, k(x, y) = x'y."""

    _name: ClassVar[str] = "linear"
    _by_products: ClassVar[bool] = True
    _shift_invariant: ClassVar[bool] = True

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        return ops.matmul(left, right.T)

    def _of_products(self, products: Host, left: Host, right: Host) -> Host:
        return products

    @property
    def _argument(self) -> Any:
        return "linear" if self._is_built_in else self


class _WithGamma(Kernel):
    """A kernel with a parameter `gamma`, which is None until it is chosen from the data."""

    gamma: float | None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            object.__setattr__(self, "gamma", checks.number("gamma", self.gamma, open_low=True))

    @property
    def _needs_gamma(self) -> bool:
        return self.gamma is None

    def _with_gamma(self: Any, factor: float) -> Kernel:
        kernel: Kernel = replace(self, gamma=(self.gamma or 1) * factor)
        return kernel


@dataclass(frozen=True)
class RBF(_WithGamma):
    """The Gaussian kernel, k(x, y) = exp(-gamma |x - y|^2).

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
    _by_products: ClassVar[bool] = True
    _shift_invariant: ClassVar[bool] = True
    _on_distances: ClassVar[bool] = True
    _float32_limit: ClassVar[float] = FLOAT32_REACH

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
        return ops.kernel_values("rbf", left, right)

    def _of_products(self, products: Host, left: Host, right: Host) -> Host:
        products -= left[:, None] / 2
        products -= right / 2
        return np.asarray(np.exp(products, out=products))

    def _frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Host:
        return rng.standard_normal(shape)

    def _default_gamma(self, mean: Host, variance: Host, sample: Host) -> float:
        return float(0.5 / variance.sum())


@dataclass(frozen=True)
class TableKernel(RBF):
    """kernel="table": the RBF kernel on coordinates without units, which the fit learns.

    They are the steps of each column or, under the solver `Effects`, the columns' effects.
    """

    _name: ClassVar[str] = "table"
    _by_products: ClassVar[bool] = False
    _on_steps: ClassVar[bool] = True


@dataclass(frozen=True)
class AutoKernel(RBF):
    """The stand-in for kernel="auto", until the rows show whether it is `RBF` or `TableKernel`."""


@dataclass(frozen=True)
class Laplacian(_WithGamma):
    """The Laplacian kernel, k(x, y) = exp(-gamma |x - y|_1).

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
    _shift_invariant: ClassVar[bool] = True
    _on_distances: ClassVar[bool] = True

    def _unit(self) -> float:
        return self.gamma or 1

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        return ops.kernel_values("laplacian", left, right)

    def _frequencies(self, rng: np.random.Generator, shape: tuple[int, int]) -> Host:
        return rng.standard_cauchy(shape)

    def _default_gamma(self, mean: Host, variance: Host, sample: Host) -> float:
        count = len(sample)
        below = np.arange(1, count)  # the k-th gap of a sorted column lies between k (n - k) pairs
        gaps = np.diff(np.sort(sample, axis=0), axis=0).sum(axis=1)
        distance = 2 * (below * (count - below)) @ gaps / count**2
        return 1 / float(distance or np.sqrt(variance).sum())


@dataclass(frozen=True, kw_only=True)
class Polynomial(_WithGamma):
    """The polynomial kernel, k(x, y) = (gamma x'y + coef0)^degree.

    Parameters
    ----------
    degree : int
        The highest power of the columns that the features hold.
    gamma : float, optional
        By default 1 / (the mean squared length of a row), unless validation finds better.
    coef0 : float
        The constant term. It must not be negative, or the kernel is not positive semi-definite.

    Examples
    --------
    >>> Polynomial(degree=2)
    Polynomial(degree=2, gamma=None, coef0=1.0)
    """

    degree: int = 3
    gamma: float | None = None
    coef0: float = 1.0
    _name: ClassVar[str] = "polynomial"
    _by_products: ClassVar[bool] = True
    _float32_limit: ClassVar[float] = FLOAT32_REACH

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "degree", checks.integer("degree", self.degree))
        object.__setattr__(self, "coef0", checks.number("coef0", self.coef0, -math.inf))
        if self.coef0 < 0:
            raise InvalidValueError(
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

    def _of_products(self, products: Host, left: Host, right: Host) -> Host:
        return (products + self.coef0) ** self.degree

    def _default_gamma(self, mean: Host, variance: Host, sample: Host) -> float:
        return 1 / float(np.sum(variance + mean**2))


@dataclass(frozen=True)
class KernelFunction(Kernel):
    """The user's function of two matrices of rows, which is written for the arrays of `library`."""

    function: Callable[[Array, Array], Array]
    library: str = field(default="numpy", compare=False)

    def _between(self, ops: Adapter, left: Array, right: Array) -> Array:
        values = self.function(left, right)
        owner = adapter_for(values)
        shape = (left.shape[0], right.shape[0])
        if owner is None or tuple(values.shape) != shape:
            raise InvalidValueError(
                f"kernel(A, B) must return an array of shape (len(A), len(B)), here {shape}; got"
                f" {tuple(getattr(values, 'shape', ()))}. It is called with matrices of rows."
            )
        dtype = ops.dtype_name(left)
        if owner.name != ops.name:
            values = ops.from_host(owner.to_host(values), dtype)
        return ops.astype(values, dtype) * 1  # a copy: the solvers overwrite it

    def _for_library(self, name: str) -> Kernel:
        return replace(self, library=name)

    @property
    def _library(self) -> str:
        return self.library

    @property
    def _argument(self) -> Any:
        return self.function


LINEAR = Linear()
AUTO = AutoKernel()
KernelArgument = str | Kernel | Callable[[Array, Array], Array]
NAMED: dict[str, Any] = {
    kind._name: kind for kind in (Linear, RBF, Polynomial, Laplacian, TableKernel)
}


def as_kernel(kernel: Any) -> Kernel:
    """Make a `Kernel` of the user's argument, which is a name, an object or a function."""
    if callable(kernel) and not isinstance(kernel, type):
        return KernelFunction(kernel)
    others = "sa.RBF(...), sa.Polynomial(...), sa.Laplacian(...), or a function kernel(A, B)"
    if isinstance(kernel, Kernel):
        return kernel
    name = checks.choice("kernel", kernel, [*NAMED, "auto"], others)
    return AUTO if name == "auto" else as_kernel(NAMED[name]())


def read_kernel(node: Node, supplied: Kernel | None = None) -> Kernel:
    """Read a saved kernel. A file holds no code, so one that the user wrote must be `supplied`."""
    name = node.get("name", str)
    if name != "custom":
        types = {f.name: int if f.type is int else float for f in fields(NAMED[name])}
        return as_kernel(NAMED[name](**{key: node.get(key, kind) for key, kind in types.items()}))
    if supplied is None:
        raise FileError(
            "This model was fitted with a kernel of your own, and a file holds no code. Pass the"
            " same one: sa.load(path, kernel=function), or for CCA the same pair."
        )
    return supplied._for_library(node.get("library", str))


@dataclass(frozen=True, eq=False)
class ScaledKernel(Immutable):
    """A kernel on the columns (x - shift) * scale.

    With `sources` and `heights` it is on steps: clip((x[sources] - shift) * scale, 0, 1) * heights.
    """

    kernel: Kernel
    shift: Host
    scale: Host
    sources: Host | None = None
    heights: Host | None = None

    @classmethod
    def unscaled(cls, kernel: Kernel, columns: int) -> "ScaledKernel":
        """Put `kernel` on so many `columns`, as they are."""
        return cls(kernel, np.zeros(columns), np.ones(columns))

    @classmethod
    def on_steps(cls, kernel: Kernel, steps: Steps, approximate: bool) -> "ScaledKernel":
        """Put `kernel` on the `steps` of the columns, and give it a default gamma.

        An `approximate` solver starts from a kernel 16 times as wide as the usual rule's. That is
        nearly a sum of functions of one column each, which few features can span.
        """
        if kernel._needs_gamma:
            kernel = kernel._with_gamma(1 / ((32 if approximate else 2) * steps.variance))
        return cls(kernel, steps.low, 1 / (steps.high - steps.low), steps.sources, steps.heights)

    @property
    def width(self) -> int:
        """How many numbers the kernel sees in a row, or a bound on that until steps are learned."""
        pending = self.kernel._on_steps and self.sources is None
        return most_steps(len(self.shift)) if pending else len(self.shift)

    @property
    def multiplier(self) -> Host:
        """The last factor before the kernel's own arithmetic: the scale or heights, and gamma."""
        return (self.scale if self.heights is None else self.heights) * self.kernel._unit()

    def arrays(self) -> dict[str, Host]:
        """Return the arrays that `scaled_rows` needs, by name."""
        if self.sources is None:
            return {"shift": self.shift, "scale": self.multiplier}
        own = {"sources": self.sources, "heights": self.multiplier}
        return {"shift": self.shift, "scale": self.scale, **own}

    def write(self) -> Tree:
        steps = {} if self.sources is None else {"sources": self.sources, "heights": self.heights}
        return {"kernel": self.kernel._write(), "shift": self.shift, "scale": self.scale, **steps}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> "ScaledKernel":
        kernel = read_kernel(node.node("kernel"), supplied)
        if not kernel._on_steps:
            return cls(kernel, node.array("shift", columns), node.array("scale", columns))
        sources = node.array("sources", None, kinds="i").astype("int32")
        if not 0 <= sources.min() <= sources.max() < columns:
            raise InvalidValueError("a step is of a column that does not exist")
        shift, scale, heights = (node.array(k, len(sources)) for k in ("shift", "scale", "heights"))
        return cls(kernel, shift, scale, sources, heights)


def not_psd(evidence: str) -> ValueError:
    """Return the error for a user's kernel that is not positive semi-definite."""
    return InvalidValueError(
        f"kernel is not positive semi-definite: {evidence}. A kernel must be an inner product of"
        ' features: a similarity, not a distance. Try kernel="rbf".'
    )
