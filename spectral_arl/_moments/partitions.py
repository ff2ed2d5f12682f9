"""Run a task over all the rows: here, or partition by partition on a Dask cluster."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, Protocol, Self, TypeVar

from spectral_arl_backends import Adapter, adapter_named

from .._data.dataset import Dataset
from .._data.rows import ArrayRows, DaskRows, Rows
from .._errors import BackendFallbackWarning, warn
from .._input.matrices import read_rows
from .._workspace import Backend, Workspace, connect

_PARTITION_ROWS = 2**16  # each partition returns whole matrices, so small chunks are joined
_FEWEST_PARTITIONS = 8


class Summary(Protocol):
    def __add__(self, other: Self, /) -> Self: ...

    def on(self, ops: Adapter) -> Self:
        """The same values, with the large ones on the device of `ops`."""

    @property
    def nbytes(self) -> int:
        """The size of the large values."""


S = TypeVar("S", bound=Summary)
Summarizer = Callable[[Dataset, Workspace], S]


def summarize(data: Dataset, work: Workspace, task: Summarizer[S]) -> S:
    """``task(data, work)``, or the sum of the task over the partitions of Dask arrays."""
    if not data.is_distributed:
        return task(data, work)
    import dask

    views = data.views
    bounds = _bounds(next(view for view in views if isinstance(view, DaskRows)))
    shared = dask.delayed(_Opaque((task, work.backend)))  # sent once
    # Each chain of partitions is added up on one device, and only its total travels.
    results: list[Any] = [None] * min(len(bounds), _task_slots())
    partitions = zip(bounds, *(_split(view, bounds) for view in views), strict=True)
    for j, (span, *parts) in enumerate(partitions):
        chain, outline = j % len(results), _Opaque(_outline(data, span))
        results[chain] = dask.delayed(_run)(shared, results[chain], outline, *parts)
    while len(results) > 1:  # a fixed tree, so the sum does not depend on which worker is first
        pairs = [results[i : i + 2] for i in range(0, len(results), 2)]
        results = [
            dask.delayed(_Subtotal.plus)(*pair) if len(pair) == 2 else pair[0] for pair in pairs
        ]
    with warnings.catch_warnings():
        # Scattered data would be smaller in the graph, but is lost with the worker that holds it.
        warnings.filterwarnings("ignore", "Sending large graph")
        found = results[0].compute()
    for reason in sorted(found.fallbacks - {""}):
        warn(f"On a Dask worker, {reason}", BackendFallbackWarning)
    total: S = found.summary.on(work.ops)
    return total


class _Opaque:
    """Keeps Dask from taking a dataclass apart in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Subtotal:
    """A summary on the device of `ops`. It goes to the host only if Dask sends it elsewhere."""

    def __init__(self, summary: Any, fallbacks: set[str], ops: Adapter | None = None) -> None:
        self.summary, self.fallbacks, self.ops = summary, fallbacks, ops or adapter_named("numpy")

    def plus(self, other: "_Subtotal") -> "_Subtotal":
        ops = other.ops if other.ops.on_gpu and not self.ops.on_gpu else self.ops
        with ops.job():
            total = self.summary.on(ops) + other.summary.on(ops)
        return _Subtotal(total, self.fallbacks | other.fallbacks, ops)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.ops.context():
            return _Subtotal, (self.summary.on(adapter_named("numpy")), self.fallbacks)

    def __sizeof__(self) -> int:
        """Dask runs a task where most of its input lies."""
        return int(self.summary.nbytes)


def _task_slots() -> int:
    """How many tasks the cluster, or else this machine, runs at once."""
    from dask.system import CPU_COUNT

    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # there is no cluster
            return int(sum(distributed.get_client().nthreads().values()) or _FEWEST_PARTITIONS)
    return int(CPU_COUNT)


def _bounds(rows: DaskRows) -> list[slice]:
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
        return ArrayRows(rows.name, rows.layout, None, rows.dtype, span.start, data=None)  # type: ignore[arg-type]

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


def _run(shared: _Opaque, earlier: _Subtotal | None, outline: _Opaque, *blocks: Any) -> _Subtotal:
    def fill(empty: Rows, block: Any) -> Rows:
        return replace(read_rows(block, empty.name), layout=empty.layout, start=empty.start)

    task: Summarizer[Summary]
    backend: Backend
    (task, backend), data = shared.value, outline.value
    second = None if data.second_view is None else fill(data.second_view, blocks[1])
    data = replace(data, rows=fill(data.rows, blocks[0]), second_view=second)
    ops, fallback = connect(backend, data.rows.ops)
    with ops.job():
        summary = task(data, Workspace.open(backend, ops))
    found = _Subtotal(summary, {fallback}, ops)
    return found.plus(earlier) if earlier else found
