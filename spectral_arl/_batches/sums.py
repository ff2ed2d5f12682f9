"""Covariances with a record of their label columns, so that batches can differ in classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, warn
from .._core.precision import EPS, SWAMPING, dominated, inverse_spread, usual_spread, whitener
from .._core.workspace import Workspace
from .._data.criteria import LabelSchema, constant_labels
from .._data.dataset import Dataset
from .._data.labels import Attribute
from .._data.values import host_array
from .._data.weights import warn_of_few_effective_rows
from .._input.labels import in_order
from .._moments.covariances import Covariances, Folds

# The usual check on the number of classes waits for all the rows. An attribute with more classes
# than this in one batch is checked at once.
_MOST_CLASSES = 2000

Attributes = dict[str, tuple[Attribute, ...]]  # the attributes of "Y", of "S" or of both
Spreads = tuple[int, tuple[Host, ...]]  # a sample's number of rows, and each view's usual spread


@dataclass(frozen=True)
class BatchSums:
    """The moments of `count` rows in `folds`, with what is needed to add more rows to them.

    `attributes` describes "Y", "S" or both, in the order of the labels' columns. A second view is a
    Y with no attributes. `count` is 0 for covariances that were given. `flat_target` says whether Y
    was one-dimensional. `squared_weights` is the sum of the squares of the rows' weights. `spreads`
    comes from the largest sample of any batch, and serves to detect extreme values.
    """

    folds: Folds
    attributes: Attributes
    count: int
    flat_target: bool = False
    squared_weights: float = 0.0
    spreads: Spreads = (0, ())

    @classmethod
    def of(
        cls, data: Dataset, names: str, folds: Folds, earlier: "BatchSums | None", work: Workspace
    ) -> "BatchSums":
        """The sums of the batch `data`, from its `folds`. Its labels, `names`, are Y, S or YS.

        The spreads are measured only if the batch gives a larger sample than the `earlier` sums
        had.
        """
        attributes = attributes_of(data, names)
        sample = data.sample(work)
        spreads: Spreads = (0, ())
        if len(sample) > (earlier.spreads[0] if earlier else 0):
            spreads = len(sample), tuple(usual_spread(v.host(sample))[1] for v in data.views)
        squares = len(data) if data.weights is None else data.weights @ data.weights
        return cls(folds, attributes, len(data), data.target.flat, float(squares), spreads)

    def check_addable(self, names: str) -> None:
        """Raise an error unless rows with the labels `names` can be added to these sums."""
        if not self.count:
            raise InvalidValueError(
                "Given covariances have no rows to add to. Start a new Moments()."
            )
        if names != "".join(self.attributes):
            raise InvalidValueError(
                f"Earlier batches had X and {' and '.join(self.attributes)}, but this one has X and"
                f" {' and '.join(names)}. Give the same arguments each time."
            )

    def __add__(self, other: "BatchSums") -> "BatchSums":
        self.check_addable("".join(other.attributes))
        other.check_addable("".join(self.attributes))
        attributes, orders = merged_attributes(self.attributes, other.attributes)
        unmoved = {name: list(range(len(side))) for name, side in attributes.items()}
        folds = self._relabelled(attributes, unmoved) + other._relabelled(attributes, orders)
        count = self.count + other.count
        squares = self.squared_weights + other.squared_weights
        spreads = max(self.spreads, other.spreads, key=lambda found: found[0])
        return BatchSums(folds, attributes, count, self.flat_target, squares, spreads)

    def _relabelled(self, attributes: Attributes, orders: dict[str, list[int]]) -> Folds:
        """The folds, with their labels moved to the columns of the merged `attributes`.

        `orders` has the position of each merged attribute among those of these sums. A class that
        these sums lack gets a column of zeros.
        """
        places: list[Host] = []  # for each of our attributes, the new positions of its columns
        start = 0
        for name, merged in attributes.items():
            found = {}
            for attribute, j in zip(merged, orders[name], strict=True):
                own = self.attributes[name][j].classes
                union = attribute.classes
                inner = [0] if own is None or union is None else np.searchsorted(union, own)
                found[j] = start + np.asarray(inner)
                start += attribute.width
            places += [found[j] for j in sorted(found)]
        if not places or np.array_equal(np.concatenate(places), np.arange(start)):
            return self.folds
        matrix = np.eye(start)[np.concatenate(places)]
        return Folds(tuple(part and part.map_labels(matrix) for part in self.folds.parts))

    def _columns(self, name: str) -> slice:
        """The label columns of `name`, "Y" or "S". A second view has all the columns."""
        split = sum(attribute.width for attribute in self.attributes.get("Y", ()))
        return slice(split, None) if name == "S" else slice(split or None)

    def only(self, name: str) -> Covariances:
        """The moments of all the folds together, with only the labels of `name`, "Y" or "S"."""
        total = self.folds.total()
        return total.map_labels(np.eye(len(total.tt))[:, self._columns(name)])

    def check_ready(self, method: str, needs: str) -> None:
        """Check the labels that `method` `needs`, as `fit` checks labels that it is given whole."""
        if missing := [name for name in needs if name not in self.attributes]:
            raise InvalidValueError(
                f"{method}() needs {missing[0]}. Pass it to every call of update."
            )
        for name in needs:
            if method != "cca":
                for attribute in self.attributes[name]:
                    attribute.check(self.count, sensitive=name == "S")
            elif any(attribute.classes is not None for attribute in self.attributes[name]):
                raise InvalidValueError("cca() needs a Y of numbers. Call update(X, Y), without S.")
            if not self._varies(name):
                raise constant_labels(name, self.count)

        warn_of_few_effective_rows(self.effective_rows, sum(p.count for p in self.folds.present))

    def _varies(self, name: str) -> bool:
        """Whether the labels of `name` vary, either between the folds or within one."""
        columns = self._columns(name)
        parts = self.folds.present
        means = np.array([part.t_mean[columns] for part in parts])
        return bool(np.ptp(means, axis=0).any() or any(p.tt[columns, columns].any() for p in parts))

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size for the rows' weights, or 0 if covariances were given."""
        weight = sum(part.weight for part in self.folds.present)
        return weight * (weight / self.squared_weights) if self.squared_weights else 0.0

    def check_extremes(self) -> None:
        """Warn if a few extreme values make up nearly all the variance of a linear feature.

        If they swamp the other rows in the sums, raise an error, as batches cannot be read again.
        """
        total = self.folds.total()
        for name, C, spread in zip("XY", (total.xx, total.tt), self.spreads[1], strict=False):
            found = (
                f"A few extreme values make up nearly all the variance of some columns of {name}"
            )
            advice = "If they are codes for a missing value, drop such rows or fill them in."
            far = dominated(np.diagonal(C), spread, SWAMPING)
            if len(far) > 1 and whitener(C[np.ix_(far, far)], SWAMPING**-2).shape[1] < len(far):
                raise InvalidValueError(
                    f"{found}, so that their sums lose the other rows. {advice}"
                )
            # A column of probabilities may well be so skewed, but its variance is at most 0.25.
            if np.any(np.diagonal(C)[dominated(np.diagonal(C), spread)] > 0.25):
                warn(f"{found}, and so decide the result. {advice}")

    def schema(self) -> LabelSchema:
        """The description of the columns of Y and S that a frontier keeps."""
        target, sensitive = self.attributes["Y"], self.attributes["S"]
        widths = tuple(attribute.width for attribute in target + sensitive)
        return LabelSchema(target, sensitive, widths, self.flat_target)


def attributes_of(data: Dataset, names: str) -> Attributes:
    """The attributes of a batch's labels, under their `names`. A second view has none."""
    if data.second_view is not None:
        return {"Y": ()}
    return {name: y.attributes for name, y in zip(names, data.labels, strict=True)}


def merged_attributes(
    first: Attributes, second: Attributes
) -> tuple[Attributes, dict[str, list[int]]]:
    """Merge two sets of attributes, so that each attribute has the classes of both.

    Returns the merged attributes, in the order of the `first`, and the position of each among the
    `second`.
    """
    attributes = {}
    orders = {}
    for name, mine in first.items():
        theirs = second[name]
        orders[name] = in_order([a.key for a in theirs], mine, name)
        attributes[name] = tuple(
            a.merge(theirs[j]) for a, j in zip(mine, orders[name], strict=True)
        )
    return attributes, orders


def check_batch(data: Dataset) -> None:
    """Refuse labels that cannot be added up over batches, before any work is done."""
    for labels in data.labels:
        for attribute in labels.attributes:
            if attribute.knots is not None:
                raise InvalidValueError(
                    "sa.Numeric(..., nonlinear=True) takes its knots from all the rows, so Moments"
                    " cannot use it. Bin the values into classes, or call fit."
                )
            if attribute.width > _MOST_CLASSES:
                attribute.check(len(data), sensitive=False)


def given_covariances(
    xx: Any, xy: Any, xs: Any, yy: Any, ss: Any, x_mean: Any, y_mean: Any
) -> BatchSums:
    """Check the arguments of `Moments.from_covariances`, and make sums of no rows from them."""
    given = {"xx": xx, "xy": xy, "xs": xs, "yy": yy, "ss": ss}
    arrays = {name: _finite(value, name) for name, value in given.items()}
    narrow = any(a.dtype.itemsize < 8 and a.dtype.kind == "f" for a in arrays.values())
    eps = EPS["float32" if narrow else "float64"]
    C = {name: np.atleast_2d(a.T).T.astype("float64") for name, a in arrays.items()}
    size = {side: len(C[side * 2]) for side in "xys"}
    for name, matrix in C.items():
        shape = size[name[0]], size[name[1]]
        if matrix.shape != shape or not matrix.size:
            raise InvalidValueError(
                f"{name} must have shape {shape}, not empty; got {matrix.shape}."
            )
    for side in "ys":
        joint = np.block([[C["xx"], C["x" + side]], [C["x" + side].T, C[side * 2]]])
        _check_covariance(joint, f"xx, x{side} and {side * 2}", eps)
    xx, yy, ss = (_denoised(C[side * 2], eps) for side in "xys")
    # The covariance of Y with S never enters the solution.
    tt = np.block([[yy, np.zeros((len(yy), len(ss)))], [np.zeros((len(ss), len(yy))), ss]])
    t_mean = np.r_[_mean(y_mean, "y_mean", len(yy)), np.zeros(len(ss))]
    cross = np.hstack([C["xy"], C["xs"]])
    moments = Covariances(0, 1.0, _mean(x_mean, "x_mean", len(xx)), t_mean, xx, cross, tt)
    attributes = {
        s.upper(): tuple(Attribute(f"{s.upper()}[:, {j}]") for j in range(size[s])) for s in "ys"
    }
    return BatchSums(Folds((moments,)), attributes, 0, flat_target=arrays["xy"].ndim == 1)


def _finite(value: Any, name: str) -> Host:
    """The argument `name` as a NumPy array. Raises an error unless it holds finite real numbers."""
    array = host_array(value, name)
    if array.dtype == object:
        array = array.astype("float64")
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InvalidValueError(
            f"{name} must hold finite real numbers; it has NaN, infinity or others."
        )
    return array


def _mean(value: Any, name: str, size: int) -> Host:
    """The argument `name` as a mean vector of this `size`, which is zero if `value` is None."""
    mean = np.zeros(size) if value is None else np.atleast_1d(_finite(value, name))
    if mean.shape != (size,):
        raise InvalidValueError(f"{name} must have shape {(size,)}; got {mean.shape}.")
    return mean.astype("float64")


def _check_covariance(joint: Host, names: str, eps: float) -> None:
    """Raise an error unless `joint` is symmetric and positive semi-definite, but for rounding."""
    diagonal = np.abs(np.diagonal(joint))
    scale = inverse_spread(np.where(diagonal > 0, diagonal, 1))
    unit = scale[:, None] * joint * scale
    lowest = np.linalg.eigvalsh(unit)[0]
    if np.abs(unit - unit.T).max() > eps**0.5 or lowest < -(eps**0.5):
        raise InvalidValueError(
            f"{names} are not the blocks of one symmetric, positive semi-definite covariance (its"
            f" correlations have the eigenvalue {lowest:.3g}). Check their order, and that all"
            " have the same divisor."
        )


def _denoised(covariance: Host, eps: float) -> Host:
    """Drop the eigenvalues of `covariance` that rounding, at the precision `eps`, could explain."""
    spread = np.sqrt(np.diagonal(covariance))
    scale = inverse_spread(spread**2)
    values, vectors = np.linalg.eigh(scale[:, None] * (covariance + covariance.T) / 2 * scale)
    keep = values > 4 * eps * len(values) ** 0.5 * values[-1]
    root = spread[:, None] * vectors[:, keep] * np.sqrt(values[keep])
    return np.asarray(root @ root.T)
