"""The warnings that a site eraser's projection takes too much of X, or of what tells Y."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._base.adversaries import NONLINEAR
from .._core.advice import setting
from .._core.precision import inverse_spread
from .effects import GIVEN, Effects
from .linear import LabelFit, is_much

RANK = setting("rank")
LEAST_RESIDUAL = 1e-8  # of a variance, so that a column that is a label has a finite weight
_HARMFUL = 0.02  # a rise in the share of rows that pass for a neighbouring class
_FLAT = 0.05  # of a column's variance within a site and class, below which little of it is left


@dataclass(frozen=True)
class Losses:
    """The checks of a projection along `count` directions. Each returns a warning, or None.

    `is_default` unless the user set the rank, and `is_nonlinear` if offsets were subtracted first.
    """

    effects: Effects
    count: int
    is_default: bool
    is_nonlinear: bool

    def of_columns(self, fit: LabelFit, residual: Host, left: Host) -> str | None:
        """A warning if the directions are much of X.

        Of each column's variance, the labels leave `residual`, and the eraser leaves `left`.
        Columns may repeat each other, or only mark gaps, so their number cannot show the loss.
        """
        varies = residual > LEAST_RESIDUAL * fit.X.variance
        columns = int(np.sum(fit.X.variance > 0))
        flat = int(np.sum(varies & (left < _FLAT * residual)))
        marks = sum(field.indicator for field in fit.solution.projection.layout.fields or ())
        if not left.any() or self.count >= max(1, columns - marks):
            loss = "Nothing of X is left: the sites' offsets span all of its columns."
        elif flat > 1 and 2 * flat >= varies.sum():
            loss = (
                f"Little of X is left: the sites' offsets span {flat:,} of its {columns:,} columns,"
                " which are now all but constant."
            )
        elif self.is_default and is_much(self.count, columns):
            loss = (
                f"The eraser removes {self.count:,} of the {columns:,} directions of X, as the"
                " sites differ in that many."
            )
        else:
            return None
        return loss + self._advice()

    def of_target(self, white: Host, white_after: Host) -> str | None:
        """A warning if the directions hold much of Y.

        The two whiteners give the scores that tell of Y, before the projection and after it.
        """
        before, after = self._explained(white), self._explained(white_after)
        is_large = (after < before / 2) & (before - after > 0.05)
        if not is_large.any():
            return None
        j = np.argmax((before - after) * is_large)
        if self.effects.are_clusters:
            role, part = "part the clusters that were found", "one of them"
        else:
            role, part = "carry " + GIVEN, "one of its classes or columns"
        return (
            "The sites' offsets lie along directions that " + role + ": within a site, a linear"
            f" model explains {before[j]:.0%} of the variance of {part} from X, and {after[j]:.0%}"
            " once they are projected out." + self._advice()
        )

    def of_classes(self, confusion: float) -> str | None:
        """A warning if the linear default adds much `confusion` between classes."""
        if self.is_nonlinear or not self.is_default or confusion <= _HARMFUL:
            return None
        return (
            "Projecting out the sites' offsets brings classes of " + GIVEN + " closer: about"
            f" {confusion:.0%} more of one class's rows will pass for its nearest. Use "
            + NONLINEAR
            + ", which spares the classes, or set a lower "
            + RANK
            + "."
        )

    def _explained(self, white: Host) -> Host:
        """The R^2 of each column of Y from the scores x `white`, on rows of one site."""
        p = len(self.effects.target)
        yy = self.effects.moments.tt[:p, :p]
        E = self.effects.target @ white
        cross = E.T @ yy * inverse_spread(np.diagonal(yy))
        total = np.eye(E.shape[1]) + E.T @ yy @ E
        return np.asarray(np.sum(cross * np.linalg.solve(total, cross), axis=0))

    def _advice(self) -> str:
        """How to lose less."""
        if self.is_nonlinear:
            return " Set " + setting("rank", 0) + " to subtract the offsets, and project out none."
        if self.count == 1:
            return " For classes, try " + NONLINEAR + " with " + setting("rank", 0) + "."
        return (
            " Set " + RANK + f" below {self.count:,}, to remove only the largest offsets. For"
            " classes, the default of " + NONLINEAR + " takes far less."
        )
