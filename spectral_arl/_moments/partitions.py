"""Run a task over all the rows: here, or partition by partition on a Dask cluster."""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, Protocol, Self, TypeVar

from spectral_arl_backends import Adapter, adapter_named

from .._core.errors import BackendFallbackWarning, warn
from .._core.workspace import Backend, Workspace, connect
from .._data.dataset import Dataset
from .._data.rows import ArrayRows, DaskRows, Rows
from .._input.matrices import read_rows

_PARTITION_ROWS = 2**16  # each partition returns whole matrices, so small chunks are joined
_FEWEST_PARTITIONS = 8


class Summary(Protocol):
    """What a task returns for some rows: a value that can be added to that of other rows."""

    def __add__(self, other: Self, /) -> Self: ...

    def on(self, ops: Adapter) -> Self:
        """This summary, with its large arrays on the device of `ops`."""

    @property
    def nbytes(self) -> int:
        """The size of the summary's large arrays."""


S = TypeVar("S", bound=Summary)
Summarizer = Callable[[Dataset, Workspace], S]


def summarize(data: Dataset, work: Workspace, task: Summarizer[S]) -> S:
    """Run ``task(data, work)`` or, for Dask arrays, add up its results on their partitions."""
    if not data.is_distributed:
        return task(data, work)
    graph = _sum_in_pairs(_chains(data, work, task))
    with warnings.catch_warnings():
        # Scattered data would be smaller in the graph, but is lost with the worker that holds it.
        warnings.filterwarnings("ignore", "Sending large graph")
        found = graph.compute()
    for reason in sorted(found.fallbacks - {""}):
        warn(f"On a Dask worker, {reason}", BackendFallbackWarning)
    total: S = found.summary.on(work.ops)
    return total


def _chains(data: Dataset, work: Workspace, task: Summarizer[S]) -> list[Any]:
    """Deal the partitions into chains, one for each task slot, and return each delayed subtotal.

    Each chain of partitions is added up on one device, and only its total travels.
    """
    import dask

    views = data.views
    bounds = _bounds(next(view for view in views if isinstance(view, DaskRows)))
    shared = dask.delayed(_Opaque((task, work.backend)))  # sent once
    subtotals: list[Any] = [None] * min(len(bounds), _task_slots())
    partitions = zip(bounds, *(_split(view, bounds) for view in views), strict=True)
    for j, (span, *parts) in enumerate(partitions):
        chain = j % len(subtotals)
        outline = _Opaque(_outline(data, span))
        subtotals[chain] = dask.delayed(_run)(shared, subtotals[chain], outline, *parts)
    return subtotals


def _sum_in_pairs(subtotals: list[Any]) -> Any:
    """Add delayed `subtotals` in a fixed tree, whose sum is the same whichever worker is first."""
    import dask

    while len(subtotals) > 1:
        pairs = [subtotals[i : i + 2] for i in range(0, len(subtotals), 2)]
        subtotals = [
            dask.delayed(_Subtotal.plus)(*pair) if len(pair) == 2 else pair[0] for pair in pairs
        ]
    return subtotals[0]


class _Opaque:
    """A wrapper that keeps Dask from taking a dataclass apart in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Subtotal:
    """The summary of some partitions, on the device of `ops`.

    It goes to the host only if Dask sends it elsewhere. `fallbacks` has the reasons why any worker
    could not use the backend that was asked for.
    """

    def __init__(self, summary: Any, fallbacks: set[str], ops: Adapter | None = None) -> None:
        self.summary = summary
        self.fallbacks = fallbacks
        self.ops = ops or adapter_named("numpy")

    def plus(self, other: "_Subtotal") -> "_Subtotal":
        """The sum of the two subtotals, on a GPU if either is on one."""
        ops = other.ops if other.ops.on_gpu and not self.ops.on_gpu else self.ops
        with ops.job():
            total = self.summary.on(ops) + other.summary.on(ops)
        return _Subtotal(total, self.fallbacks | other.fallbacks, ops)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.ops.context():
            return _Subtotal, (self.summary.on(adapter_named("numpy")), self.fallbacks)

    def __sizeof__(self) -> int:
        """The summary's bytes, by which Dask runs a task where most of its input lies."""
        return int(self.summary.nbytes)


def _task_slots() -> int:
    """The number of tasks that the cluster, or else this machine, runs at once."""
    from dask.system import CPU_COUNT

    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # there is no cluster
            return int(sum(distributed.get_client().nthreads().values()) or _FEWEST_PARTITIONS)
    return int(CPU_COUNT)


def _bounds(rows: DaskRows) -> list[slice]:
    """The span of rows in each partition, made by joining the Dask array's small chunks."""
    least = min(_PARTITION_ROWS, len(rows) / _FEWEST_PARTITIONS)
    edges = [0]
    end = 0
    for size in rows.data.chunks[0]:
        end += size
        if end - edges[-1] >= least and end < len(rows):
            edges.append(end)
    return [slice(a, b) for a, b in pairwise([*edges, len(rows)])]


def _split(rows: Rows, bounds: list[slice]) -> list[Any]:
    """The values of `rows` in each span of `bounds`: delayed for a Dask array, or else in NumPy."""
    if not isinstance(rows, DaskRows):
        return [rows.host(span) for span in bounds]
    sizes = tuple(span.stop - span.start for span in bounds)
    return list(rows.data.rechunk((sizes, -1)).to_delayed().ravel())


def _outline(data: Dataset, span: slice) -> Dataset:
    """The rows `span` of `data`, with their labels and weights, but no values in their views."""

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
    """On a worker, run the task on one partition, and add its chain's `earlier` subtotal.

    `shared` holds the task and the backend. The partition is its `outline`, filled in with one of
    the `blocks` for each view.
    """

    def fill(empty: Rows, block: Any) -> Rows:
        return replace(read_rows(block, empty.name), layout=empty.layout, start=empty.start)

    task: Summarizer[Summary]
    backend: Backend
    task, backend = shared.value
    data = outline.value
    second = None if data.second_view is None else fill(data.second_view, blocks[1])
    data = replace(data, rows=fill(data.rows, blocks[0]), second_view=second)
    ops, fallback = connect(backend, data.rows.ops)
    with ops.job():
        summary = task(data, Workspace.open(backend, ops))
    found = _Subtotal(summary, {fallback}, ops)
    return found.plus(earlier) if earlier else found
