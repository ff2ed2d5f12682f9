"""X of shape (sequences, ..., d), such as the tokens of a batch, as rows with one label each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._data.classes import FEW_CLASSES, is_whole
from .._data.labels import IGNORED, Classes, Numeric
from .._data.layout import Layout
from .._data.rows import Rows
from .._data.split import renumbered
from .._data.values import host_array, plain
from .forms import frame_columns
from .matrices import as_training_rows, read_batches, read_rows


@dataclass(frozen=True)
class Tokens:
    """The `rows` of X that count. They lie at `positions` among all those of its leading `axes`.

    If X is a matrix, these are all its rows, and labels and weights pass through unchanged.
    """

    rows: Rows
    axes: tuple[int, ...]
    weights: Any
    positions: Host | None = None

    @classmethod
    def read(
        cls,
        X: Any,
        sample_weight: Any,
        layout: Layout | None = None,
        *,
        batch: bool = False,
        fitting: bool = False,
    ) -> "Tokens":
        """Read X, and keep the tokens whose weight is not 0.

        A token of weight 0 is never read, so it may hold anything, as may its labels.
        """
        rows, axes = read_batches(X, "X", layout, batch, fitting)
        rows = as_training_rows(rows, (len(rows),) if axes else axes, batch)
        return cls.masked(rows, axes, sample_weight, batch)

    @classmethod
    def masked(cls, rows: Rows, axes: tuple[int, ...], sample_weight: Any, batch: bool) -> "Tokens":
        """Keep the `rows` whose weight is not 0. Weights of only 0 and 1 are a mask, and go."""
        if len(axes) < 2:
            return cls(rows, axes, sample_weight)
        tokens = cls(rows, axes, None, np.arange(len(rows)))
        if sample_weight is None or not len(rows):
            return tokens
        weights = tokens.labels(sample_weight, "sample_weight")
        weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
        if weights.ndim > 1:
            raise tokens._mismatch("sample_weight", np.shape(host_array(sample_weight, "")))
        weights = plain(weights, "sample_weight")
        if not (len(present := np.flatnonzero(weights)) or batch):
            return replace(tokens, weights=weights)  # which are refused like any others
        kept = rows if len(present) == len(rows) else rows.select(present)
        is_mask = bool(np.all(weights[present] == 1))
        return cls(kept, axes, None if is_mask else weights[present], present)

    @property
    def sequences(self) -> Host | None:
        """For each row, the number of its sequence, if X has several."""
        if self.positions is None or self.axes[0] < 2:
            return None
        return renumbered(self.positions // math.prod(self.axes[1:]))

    def labelled(self, labels: Mapping[str, Any], batch: bool = False) -> "Tokens":
        """Drop the tokens whose class is -100 in one of the named `labels`."""
        if self.positions is None or not len(self.rows):
            return self
        kept = np.ones(len(self.rows), bool)
        for name, values in labels.items():
            for classes in _whole_numbers(self.labels(values, name)):
                kept &= ~np.any(classes.reshape(len(kept), -1) == IGNORED, axis=1)
        if kept.all():
            return self
        if not (kept.any() or batch):
            raise InvalidValueError(
                f"Every token has the label {IGNORED} in {' or '.join(labels)}, which leaves it"
                " out. Give some tokens a class."
            )
        weights = None if self.weights is None else self.weights[kept]
        return Tokens(self.rows.select(kept.nonzero()[0]), self.axes, weights, self.positions[kept])

    def second_view(self, Y: Any, layout: Layout | None) -> Rows:
        """Read a batch of another view, Y, and select the same tokens from it."""
        if self.positions is None:
            return read_rows(Y, "Y", layout, batch=True)
        rows, axes = read_batches(Y, "Y", layout, closed=True)
        if axes != self.axes:
            raise InvalidValueError(
                f"Y has shape {(*axes, rows.width)}, but the leading axes of X are {self.axes}."
                " The views must describe the same tokens."
            )
        return as_training_rows(rows, (len(rows),), batch=True).select(self.positions)

    def labels(self, labels: Any, name: str) -> Any:
        """Give each of the `rows` its entry of `labels`, which are by token or by sequence."""
        if self.positions is None or labels is None:
            return labels
        if isinstance(labels, Classes | Numeric):
            return replace(labels, values=self.labels(labels.values, name))
        if isinstance(labels, Mapping):
            return {key: self.labels(value, f"{name}[{key!r}]") for key, value in labels.items()}
        if isinstance(labels, list | tuple) and any(
            isinstance(v, Classes | Numeric) for v in labels
        ):
            return [self.labels(value, f"{name}[{j}]") for j, value in enumerate(labels)]
        index = np.unravel_index(self.positions, self.axes)
        if hasattr(labels, "columns") or hasattr(labels, "to_frame"):  # a row for each sequence
            if len(labels) != self.axes[0] and len(labels) != math.prod(self.axes):
                raise self._mismatch(name, tuple(labels.shape))
            at = index[0] if len(labels) == self.axes[0] else self.positions
            return labels.iloc[at] if hasattr(labels, "iloc") else labels[at]
        values = host_array(labels, name)
        if values.ndim == 1 and len(values) == math.prod(self.axes):
            return values[self.positions]
        matching = self._matching_axes(values.shape, name)
        return values[
            tuple(i % size for i, size in zip(index, values.shape[:matching], strict=False))
        ]

    def _matching_axes(self, shape: tuple[int, ...], name: str) -> int:
        """Count the leading axes of the labels that are those of X, or have length 1.

        One more axis may follow them, and holds several attributes.
        """
        fits = [size in (own, 1) for size, own in zip(shape, self.axes, strict=False)]
        count = [*fits, False].index(False)
        if not count or shape[0] != self.axes[0] or len(shape) > count + 1:
            raise self._mismatch(name, shape)
        # Labels that were shifted, or padded to another length, must not pass for attributes.
        is_doubtful = count < min(len(shape), len(self.axes))
        if is_doubtful and shape[count] > min(FEW_CLASSES, self.axes[count] - 2):
            raise self._mismatch(name, shape)
        return count

    def _mismatch(self, name: str, shape: tuple[int, ...]) -> ValueError:
        """Return the error for an argument whose `shape` fits neither tokens nor sequences."""
        message = (
            f"{name} has shape {shape}, but {self.rows.name} has shape"
            f" {(*self.axes, self.rows.width)}. Give it the shape {self.axes}, with an entry for"
            f" each token, or {self.axes[:1]}, with one for each sequence."
        )
        if len(shape) > 1 and name != "sample_weight":
            message += (
                f" For several attributes of each sequence, pass a dict, or {name}[:, None, :]."
            )
        return InvalidValueError(message)


def _whole_numbers(labels: Any) -> Iterator[Host]:
    """Yield the arrays among `labels` that may be numbered classes."""
    if labels is None or isinstance(labels, Numeric):
        return
    if isinstance(labels, Classes):
        yield from _whole_numbers(labels.values)
    elif isinstance(labels, Mapping):
        yield from _whole_numbers(list(labels.values()))
    elif isinstance(labels, list):
        for part in labels:
            yield from _whole_numbers(part)
    else:
        arrays = [column.values for column in frame_columns(labels) or ()] or [labels]
        yield from filter(_are_codes, arrays)


def _are_codes(values: Host) -> bool:
    """Whether values may be class codes: integers, or whole floats not below 0 but for -100."""
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind != "f":
        return values.dtype.kind == "i"
    return is_whole(values) and bool(np.all((values >= 0) | (values == IGNORED)))
