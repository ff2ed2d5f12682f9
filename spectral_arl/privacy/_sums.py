"""The exact integer sum of q q' over a site's records.

A record z is clipped to |z| <= bound and becomes w = [bound / 3, z], so that |w| <= R, where
R^2 = 10 bound^2 / 9. Then q = trunc(2^16 w / R). A sum is kept as its upper triangle, row by row.
"""

import math
from itertools import islice

import numpy as np

from spectral_arl_backends import Host

from .._workspace import Backend, Workspace, as_backend, open_workspace
from ._records import Records

RADIUS = 2**16
"""The longest q."""

CONSTANT = int(RADIUS / math.sqrt(10))
"""The first entry of every q."""

_EXACT_ROWS = 2**21  # whose products, each at most 2^32, add up exactly in float64


def step(bound: float) -> float:
    """What 1 in q stands for in w."""
    return bound * math.sqrt(10) / 3 / RADIUS


def on_diagonal(width: int) -> Host:
    """Which entries of a sum lie on the diagonal, for records of `width` numbers."""
    return np.asarray(np.equal(*np.triu_indices(width + 1)))


def clip(z: Host, bound: float) -> tuple[Host, Host]:
    """z / bound with each row shortened to length 1 at most, and which rows were too long."""
    # Dividing by the largest entry first keeps the length of any finite row finite.
    peak = np.maximum(np.abs(z).max(axis=1, keepdims=True), bound)
    unit = z / peak
    length = np.linalg.norm(unit, axis=1, keepdims=True)
    too_long = (peak > bound) | (length > 1 + 1e-9)
    return unit / np.maximum(length, 1), too_long[:, 0]


def quantise(z: Host, bound: float) -> Host:
    q = np.full((len(z), z.shape[1] + 1), CONSTANT, dtype="int64")
    q[:, 1:] = np.trunc(clip(z, bound)[0] * (3 * RADIUS / math.sqrt(10)))
    # The guarantee rests on this test in integers, and not on the floating point above.
    if np.abs(q).max() > RADIUS or np.einsum("ij,ij->i", q, q).max() > RADIUS**2:
        raise ArithmeticError("A record is longer than the bound after clipping. Nothing was sent.")
    return q


def workspace_for(records: Records, backend: Backend | str | None) -> Workspace:
    if as_backend(backend).dtype == "float32":
        raise ValueError('The sums must be exact, which dtype="float32" is not. Leave dtype out.')
    work = open_workspace(backend, records.ops)
    job = f"A release with {records.width:,} columns"
    work.check_memory(48 * (records.width + 1) ** 2, job, "Use fewer columns or random features.")
    return work


def exact_sum(records: Records, bound: float, work: Workspace) -> Host:
    ops, upper = work.ops, np.triu_indices(records.width + 1)
    total, size = np.zeros(len(upper[0]), "int64"), work.block_rows(records.width + 1)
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
    blocks = records.blocks(max(1, 2**21 // records.width))
    return sum(int(clip(z, bound)[1].sum()) for z in blocks) / max(1, len(records))


def excess_distorted(records: Records, bound: float) -> float:
    """How many records, beyond half of them, clipping shortens to under half their length."""
    return len(records) * (clipping_rate(records, 2 * bound) - 0.5)
