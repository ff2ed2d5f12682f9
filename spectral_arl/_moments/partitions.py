"""Run a task over all the rows: here, or partition by partition on a Dask cluster."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, Protocol, Self, TypeVar

from spectral_arl_backends import Adapter, adapter_named

from .._errors import BackendFallbackWarning, warn
from .._input.dataset import Dataset
from .._input.rows import DaskRows, Rows, read_rows
from .._workspace import Backend, Workspace, connect

_PARTITION_ROWS = 2**16  # each partition returns whole matrices, so small chunks are joined
_FEWEST_PARTITIONS = 8


class Summary(Protocol):
    def __add__(self, other: Self, /) -> Self: ...

    def on(self, ops: Adapter) -> Self:
        """The same values, with the large ones on the device of `ops`."""


S = TypeVar("S", bound=Summary)
Task = Callable[[Dataset, Workspace], S]


def summarize(data: Dataset, work: Workspace, task: Task[S]) -> S:
    """``task(data, work)``, or the sum of the task over the partitions of Dask arrays."""
    if not data.is_distributed:
        return task(data, work)
    import dask

    views = data.views
    bounds = _bounds(next(view for view in views if isinstance(view, DaskRows)))
    shared = dask.delayed(_Opaque((task, replace(work.backend, dtype=work.dtype))))  # sent once
    results = [
        dask.delayed(_run)(shared, _Opaque(_outline(data, span)), *parts)
        for span, *parts in zip(bounds, *(_split(view, bounds) for view in views), strict=True)
    ]
    while len(results) > 1:  # a fixed tree, so the sum does not depend on which worker is first
        pairs = [results[i : i + 2] for i in range(0, len(results), 2)]
        results = [dask.delayed(_add)(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
    with warnings.catch_warnings():
        # Scattered data would be smaller in the graph, but is lost with the worker that holds it.
        warnings.filterwarnings("ignore", "Sending large graph")
        summary, fallbacks = results[0].compute()
    for reason in sorted(fallbacks - {""}):
        warn(f"On a Dask worker, {reason}", BackendFallbackWarning)
    total: S = summary.on(work.ops)
    return total


class _Opaque:
    """Keeps Dask from taking a dataclass apart in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _bounds(rows: Rows) -> list[slice]:
    least, edges, end = min(_PARTITION_ROWS, len(rows) / _FEWEST_PARTITIONS), [0], 0
    for size in rows.data.chunks[0]:
        end += size
        if end - edges[-1] >= least and end < len(rows):
            edges.append(end)
    return [slice(a, b) for a, b in pairwise([*edges, len(rows)])]


def _split(rows: Rows, bounds: list[slice]) -> list[Any]:
    if not isinstance(rows, DaskRows):
        return [rows.host(span) for span in bounds]
    sizes = tuple(span.stop - span.start for span in bounds)
    return list(rows.data.rechunk((sizes, -1)).to_delayed().ravel())


def _outline(data: Dataset, span: slice) -> Dataset:
    """The partition `span` of `data`, without the values of its views."""

    def empty(rows: Rows) -> Rows:
        return Rows(None, rows.name, rows.layout, None, rows.dtype, span.start)  # type: ignore[arg-type]

    per_row = (data.weights, data.groups, data.folds)
    weights, groups, folds = (None if values is None else values[span] for values in per_row)
    return Dataset(
        empty(data.rows),
        target=data.target.subset(span),
        sensitive=data.sensitive.subset(span),
        second_view=None if data.second_view is None else empty(data.second_view),
        weights=weights,
        groups=groups,
        folds=folds,
    )


def _run(shared: _Opaque, outline: _Opaque, *blocks: Any) -> tuple[Any, set[str]]:
    def fill(empty: Rows, block: Any) -> Rows:
        return replace(read_rows(block, empty.name), layout=empty.layout, start=empty.start)

    task: Task[Summary]
    backend: Backend
    (task, backend), data = shared.value, outline.value
    second = None if data.second_view is None else fill(data.second_view, blocks[1])
    data = replace(data, rows=fill(data.rows, blocks[0]), second_view=second)
    ops, fallback = connect(backend, data.rows.ops)
    with ops.job():
        summary = task(data, Workspace.open(backend, ops, backend.dtype))
        return summary.on(adapter_named("numpy")), {fallback}


def _add(a: tuple[Any, set[str]], b: tuple[Any, set[str]]) -> tuple[Any, set[str]]:
    return a[0] + b[0], a[1] | b[1]
