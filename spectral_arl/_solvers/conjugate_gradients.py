"""Preconditioned conjugate gradients for many right-hand sides at once, on any device."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Array, Host

from .._core.workspace import Workspace

Operator = Callable[[Array], Array]


@dataclass(frozen=True)
class Iteration:
    """What the host learns of each column before a step of conjugate gradients.

    `energy` is R' precondition(R) for the residual R, `curvature` is P'A P for the last direction
    P, and `measures` are those that the caller asked for.
    """

    energy: Host
    curvature: Host
    measures: list[Host]


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    B: Array,
    active_columns: Callable[[Iteration], int],
    steps: int,
    work: Workspace,
    measure: Callable[[Array, Array], list[Array]] = lambda U, residual: [],
) -> tuple[Array, Array]:
    """Solve A U = B for all the columns of B, and return U and the residual R = B - A U.

    `multiply` applies A. Before each step, `active_columns` says how many of the first columns go
    on, so the operators must take any number of the first columns. It sees what `measure` computes
    from U and R, and fetching that is the step's only wait for the device.
    """
    ops, xp = work.ops, work.ops.xp

    def ratios(a: Array, b: Array) -> Array:
        """a / b, and 0 for a column that has nothing left to solve."""
        return xp.where(b > 0, a / xp.where(b > 0, b, xp.ones_like(b)), xp.zeros_like(a))

    U, direction, residual = xp.zeros_like(B), xp.zeros_like(B), B
    energy = curvature = ops.from_host(np.zeros(B.shape[1]))
    settled = []  # U and the residual in the columns that have stopped
    for count in work.track(range(steps + 1), "conjugate gradients"):
        guess = precondition(residual)
        before = energy
        energy = ops.column_sums(residual * guess)
        known = ops.all_to_host([energy, curvature, *measure(U, residual)])
        width = active_columns(Iteration(known[0], known[1], known[2:]))
        if not width or count == steps:
            break
        direction = guess + ratios(energy, before) * direction
        if width < energy.shape[0]:
            settled.append((U[:, width:], residual[:, width:]))
            U, residual, direction = (a[:, :width] for a in (U, residual, direction))
            energy = energy[:width]
        image = multiply(direction)
        curvature = ops.column_sums(direction * image)
        step = ratios(energy, curvature)
        U, residual = U + step * direction, residual - step * image
    U, residual = (
        xp.concat(list(a), axis=1) for a in zip((U, residual), *settled[::-1], strict=True)
    )
    return U, residual


def columns_to_continue(unsolved: Host, first: int) -> int:
    """The number of right-hand sides to keep iterating, given which are still `unsolved`.

    The `first` columns are those of the full fit, and the others those of the folds. All go on
    until the folds converge, and then only the full fit's.
    """
    if unsolved[first:].any():
        return len(unsolved)
    return first if unsolved.any() else 0
