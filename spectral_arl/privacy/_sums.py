"""The exact integer sum of q q' over a site's records.

A record z is clipped to |z| <= bound and becomes w = [bound / 3, z], so that |w| <= R, where
R^2 = 10 bound^2 / 9. Then q = trunc(2^16 w / R). A sum is kept as its upper triangle, row by row.
"""

import math
from itertools import islice

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._core.workspace import Backend, Workspace, as_backend, open_workspace
from ._records import Records

RADIUS = 2**16
"""The greatest length that a quantised record q can have."""

CONSTANT = int(RADIUS / math.sqrt(10))
"""The first entry of every q."""

_EXACT_ROWS = 2**21  # the most rows whose products, each at most 2^32, add up exactly in float64


def step(bound: float) -> float:
    """The step of the quantisation: the size in w of one unit of q."""
    return bound * math.sqrt(10) / 3 / RADIUS


def on_diagonal(width: int) -> Host:
    """A mask of the entries of a sum that lie on its diagonal, for records of `width` numbers."""
    return np.asarray(np.equal(*np.triu_indices(width + 1)))


def clip(z: Host, bound: float) -> tuple[Host, Host]:
    """The records z / bound, each shortened to length 1 at most, and a mask of those too long."""
    # Dividing by the largest entry first keeps the length of any finite row finite.
    peak = np.maximum(np.abs(z).max(axis=1, keepdims=True), bound)
    unit = z / peak
    length = np.linalg.norm(unit, axis=1, keepdims=True)
    too_long = (peak > bound) | (length > 1 + 1e-9)
    return unit / np.maximum(length, 1), too_long[:, 0]


def quantise(z: Host, bound: float) -> Host:
    """Clip the records `z`, and return them as the integer vectors q, one in each row."""
    q = np.full((len(z), z.shape[1] + 1), CONSTANT, dtype="int64")
    q[:, 1:] = np.trunc(clip(z, bound)[0] * (3 * RADIUS / math.sqrt(10)))
    # The guarantee rests on this test in integers, and not on the floating point above.
    if np.abs(q).max() > RADIUS or np.einsum("ij,ij->i", q, q).max() > RADIUS**2:
        raise ArithmeticError("A record is longer than the bound after clipping. Nothing was sent.")
    return q


def workspace_for(records: Records, backend: Backend | str | None) -> Workspace:
    """The workspace in which to add up `records`, which needs float64 and enough memory."""
    if as_backend(backend).dtype == "float32":
        raise InvalidValueError(
            'The sums must be exact, which dtype="float32" is not. Leave dtype out.'
        )
    work = open_workspace(backend, records.ops)
    job = f"A release with {records.width:,} columns"
    work.check_memory(48 * (records.width + 1) ** 2, job, "Use fewer columns or random features.")
    return work


def exact_sum(records: Records, bound: float, work: Workspace) -> Host:
    """The upper triangle of the sum of q q' over all `records`, in 64-bit integers.

    The products are added in float64, on any backend, in runs that are short enough to be exact.
    """
    ops = work.ops
    upper = np.triu_indices(records.width + 1)
    total = np.zeros(len(upper[0]), "int64")
    size = work.block_rows(records.width + 1)
    blocks = records.blocks(size)
    with ops.job():
        while True:
            gram = None
            for z in islice(blocks, _EXACT_ROWS // size):
                gram = ops.add_gram(gram, ops.from_host(quantise(z, bound)))
            if gram is None:
                return total
            total += ops.to_host(ops.finish_gram(gram))[upper].astype("int64")


def clipping_rate(records: Records, bound: float) -> float:
    """The share of the `records` that are longer than `bound`."""
    blocks = records.blocks(max(1, 2**21 // records.width))
    return sum(int(clip(z, bound)[1].sum()) for z in blocks) / max(1, len(records))


def excess_distorted(records: Records, bound: float) -> float:
    """The number of records that are over twice as long as `bound`, less half of all records.

    It is positive if clipping distorts most of them, and can be added up over sites.
    """
    return len(records) * (clipping_rate(records, 2 * bound) - 0.5)
