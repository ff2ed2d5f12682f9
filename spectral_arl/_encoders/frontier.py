"""`Frontier`: the optimal encoders for every trade-off between Y and S, from one regression."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host, to_host

from .._base.model import FittedOnX, Origin
from .._core import checks
from .._core.advice import command, setting
from .._core.checks import Immutable
from .._core.errors import EmptyEncoderError, InvalidValueError, warn
from .._data.criteria import LabelSchema
from .._input.datasets import read_held_out_set
from .._mapping.maps import Affine
from .._mapping.projection import Projection
from .._moments.covariances import class_covariances, held_out_moments
from .._solvers.base import RidgeRegression, Solution
from .._theory.spectral import SCAN, Eigenpairs, OutputMoments, Scores, Spectrum, meet_budget
from .._tuning.validation import TOLERATED_LEAKAGE, CrossValidation, Fold, Validation, choose_ridge
from .calibration import HeldOutRows
from .encoder import Encoder

_ROUNDING = 1e-12  # the relative error by which a budget may pass its bound


@dataclass(frozen=True)
class Bounds:
    """The range of each error over all trade-offs, on the training rows.

    These are the bounds of the paper's Lemma 4: the scores at lam = 0 and at lam = 1. With a ridge
    the errors need not be monotone in lam, so the extremes of the whole curve are taken.

    Attributes
    ----------
    target_mse : (float, float)
        The least and the greatest error in predicting Y: the paper's gamma_min and gamma_max.
    adversary_mse : (float, float)
        The least and the greatest error in predicting S: the paper's alpha_min and alpha_max.
    """

    target_mse: tuple[float, float]
    adversary_mse: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Curve(Immutable):
    """The scores of the optimal encoder at each of k trade-offs. Made by `Frontier.curve`.

    Attributes
    ----------
    lam : array of shape (k,)
        The trade-offs, from 0, which ignores S, to 1, which hides it.
    target_mse, adversary_mse, leakage : array of shape (k,)
        The three `Scores` of each encoder.
    n_components : array of shape (k,)
        The number of columns in each encoder's Z.
    """

    lam: Host
    target_mse: Host
    adversary_mse: Host
    leakage: Host
    n_components: Host


@dataclass(frozen=True)
class TradeOff:
    """One point of the trade-off, as the user asked for it: the argument `name` and its `value`.

    `name` is "lam", "max_leakage" or "min_adversary_mse". `n_components` limits the width of Z.
    """

    name: str
    value: float
    n_components: int | None

    @classmethod
    def of(
        cls, lam: Any, max_leakage: Any, min_adversary_mse: Any, n_components: Any
    ) -> "TradeOff":
        """Check the user's arguments, of which at most one may set the trade-off."""
        options = {"lam": lam, "max_leakage": max_leakage, "min_adversary_mse": min_adversary_mse}
        given = {name: value for name, value in options.items() if value is not None}
        if len(given) > 1:
            both = " and ".join(f"{name}={value!r}" for name, value in given.items())
            raise InvalidValueError(f"Got {both}, which each set the trade-off. Give at most one.")
        name, value = next(iter(given.items()), ("lam", 1.0))
        value = checks.number(name, value, 0, np.inf if name == "min_adversary_mse" else 1)
        most = None if n_components is None else checks.integer("n_components", n_components)
        return cls(name, value, most)

    def __str__(self) -> str:
        return f"{self.name}={self.value:g}"


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(FittedOnX):
    """The optimal encoders for all trade-offs. Made by `frontier` and `Moments.frontier`.

    Nothing here reads the training rows again: each encoder costs one eigendecomposition of the
    size of the labels.
    """

    _projection: Projection
    _spectrum: Spectrum
    _validation: Validation | None
    _held_out: HeldOutRows | None
    _leakage_checks: tuple[Fold, ...]
    _schema: LabelSchema
    _target_mean: Host
    _origin: Origin

    @cached_property
    def bounds(self) -> Bounds:
        """The range of each error over all trade-offs, on the training rows."""
        curve = self.curve(None if self.ridge else [0, 1])
        target = float(curve.target_mse.min()), float(curve.target_mse.max())
        adversary = float(curve.adversary_mse.min()), self._spectrum.train.total_s
        return Bounds(target, adversary)

    def encoder(
        self,
        *,
        lam: float | None = None,
        max_leakage: float | None = None,
        min_adversary_mse: float | None = None,
        n_components: int | None = None,
        X: Any = None,
        Y: Any = None,
        S: Any = None,
        sample_weight: Any = None,
    ) -> Encoder:
        """The encoder for one trade-off.

        A budget is met on the training rows or, if they are given, on the rows X, Y, S. Where only
        an empty Z meets it, that is an error on given rows, and a warning on the training rows.

        Parameters
        ----------
        lam, max_leakage, min_adversary_mse : float, optional
            At most one of them, as in `fit`. By default lam is 1.
        n_components : int, optional
            The most columns that Z may have.
        X, Y, S, sample_weight : optional
            Other rows, of shape (n, d), with their labels and weights, as in `Encoder.evaluate`.

        Returns
        -------
        Encoder
            Its `transform` maps rows of shape (..., d) to Z of shape (..., n_components).
        """
        wanted = TradeOff.of(lam, max_leakage, min_adversary_mse, n_components)
        if wanted.name == "lam" and X is not None:
            raise InvalidValueError(
                "X, Y and S are the rows on which to meet a budget, but there is none. Give"
                " max_leakage or min_adversary_mse, or use encoder.evaluate(X, Y, S)."
            )
        moments = self._moments_on(X, Y, S, sample_weight)
        encoder = self._encoder(wanted, moments)
        if encoder.n_components:
            self._warn_of_held_out_rows(encoder)
        elif X is None:
            warn(self._why_empty(wanted, moments))
        else:
            raise InvalidValueError(self._why_empty(wanted, moments))
        return encoder

    def curve(
        self,
        lams: Any = None,
        *,
        n_components: int | None = None,
        X: Any = None,
        Y: Any = None,
        S: Any = None,
        sample_weight: Any = None,
    ) -> Curve:
        """Score the optimal encoder at each of several trade-offs.

        The scores are those of the training rows or, if they are given, of the rows X, Y, S.

        Parameters
        ----------
        lams : shape (k,), optional
            Values of lam. By default 101, from 0 to 1.
        n_components : int, optional
            The most columns that Z may have.
        X, Y, S, sample_weight : optional
            Other rows, of shape (n, d), with their labels and weights, as in `Encoder.evaluate`.

        Returns
        -------
        Curve
            The arrays `lam`, `target_mse`, `adversary_mse`, `leakage` and `n_components`, each of
            shape (k,).
        """
        lams = SCAN if lams is None else np.atleast_1d(to_host(lams))
        if lams.ndim != 1 or not lams.size:
            raise InvalidValueError(
                f"lams must be a list of numbers from 0 to 1; got shape {lams.shape}."
            )
        points = [
            TradeOff.of(checks.number("lam", v, 0, 1), None, None, n_components) for v in lams
        ]
        moments = self._moments_on(X, Y, S, sample_weight)
        choices = (self._choose(wanted, moments) for wanted in points)
        scores = np.array([(*astuple(moments.scores(c.G)), c.rank) for c in choices]).T
        return Curve(lams.astype(float), scores[0], scores[1], scores[2], scores[3].astype(int))

    def __repr__(self) -> str:
        (y_low, y_high), (s_low, s_high) = astuple(self.bounds)
        return (
            f"Frontier({self._origin.describe(self.kernel, self.solver)})\n"
            f"  on {self._origin.where}, against a linear adversary only:\n"
            f"  target_mse from {y_low:.6g} to {y_high:.6g},"
            f" adversary_mse from {s_low:.6g} to {s_high:.6g}"
        ) + self._origin.footnotes(self._projection, stored_rows=self._projection.map.stored_rows)

    def _moments_on(self, X: Any, Y: Any, S: Any, sample_weight: Any) -> OutputMoments:
        """The moments of the outputs on the given rows or, with none, on the training rows."""
        missing = [name for name, value in zip("XYS", (X, Y, S), strict=True) if value is None]
        if len(missing) == 3 and sample_weight is None:
            return self._spectrum.train
        if missing:
            raise InvalidValueError(
                f"Held-out rows need X, Y and S; got no {' or '.join(missing)}."
            )
        projection = self._projection
        data, schema = read_held_out_set(X, Y, S, sample_weight, projection.layout, self._schema)
        return held_out_moments(projection, data, schema.objective)

    def _choose(self, wanted: TradeOff, moments: OutputMoments) -> Eigenpairs:
        """The eigenpairs that define the `wanted` encoder. A budget is met on these `moments`."""
        spectrum = self._spectrum
        value = wanted.value
        if wanted.name == "lam":
            return spectrum.at(value).at_most(wanted.n_components)
        on_leakage = wanted.name == "max_leakage"
        if not on_leakage and value > moments.total_s * (1 + _ROUNDING):
            raise InvalidValueError(
                setting(wanted.name, value)
                + " is impossible: an adversary who sees nothing has an error of"
                f" {moments.total_s:.6g}. Ask for at most that; "
                + command("frontier", "frontier(...).bounds")
                + " gives the range."
            )

        def excess(scores: Scores) -> float:
            """The amount by which `scores` miss the budget: 0 or less if they meet it."""
            if on_leakage:
                return scores.leakage - max(value, _ROUNDING**2)
            return min(value, moments.total_s) - scores.adversary_mse

        strictest = value == 0 if on_leakage else value >= moments.total_s
        if strictest and moments is spectrum.train:
            return self._choose(TradeOff("lam", 1.0, wanted.n_components), moments)
        free = self._choose(TradeOff("lam", 0.0, wanted.n_components), moments)
        scores = moments.scores(free.G)
        if excess(scores) > 0:
            return meet_budget(spectrum, moments, excess, free.rank)
        warn(f"{wanted} does not bind: the encoder that ignores S meets it, with {scores}.")
        return free

    def _useful_encoder(self, wanted: TradeOff) -> Encoder:
        """The encoder that `fit` returns: an error if empty, a warning if it validates badly."""
        encoder = self._nonempty_encoder(wanted)
        self._warn_of_held_out_rows(encoder)
        return encoder

    def _nonempty_encoder(self, wanted: TradeOff) -> Encoder:
        """The `wanted` encoder on the training rows. Raises an error if Z has no columns."""
        encoder = self._encoder(wanted, self._spectrum.train)
        if not encoder.n_components:
            raise EmptyEncoderError(self._why_empty(wanted, self._spectrum.train)).about(encoder)
        return encoder

    def _encoder(self, wanted: TradeOff, moments: OutputMoments) -> Encoder:
        """Build the `wanted` encoder, which may be empty. A budget is met on these `moments`."""
        spectrum = self._spectrum
        found = self._choose(wanted, moments)
        G = spectrum.train.whitened(found.G)
        rows = self._held_out
        predictor = Affine(spectrum.coefficients(G), self._target_mean)
        return Encoder(
            lam=found.lam,
            eigenvalues=found.values[: found.rank],
            train=spectrum.train.scores(G),
            validation=self._validation.scores(found.lam, found.rank) if self._validation else None,
            _projection=self._projection.times(G),
            _predictor=predictor,
            _calibration=rows.calibration(found.lam, found.rank, predictor) if rows else None,
            _schema=self._schema,
            _origin=self._origin,
        )

    def _why_empty(self, wanted: TradeOff, moments: OutputMoments) -> str:
        """The message that says why the `wanted` encoder has no columns, and what to try."""
        start = f"With {wanted} the encoder is empty (Z has no columns):"
        if not self._spectrum.rank:
            return f"{start} no feature of X is correlated with Y. Try another kernel."
        scan = [
            (found.lam, found.rank, moments.scores(found.first(1).G).leakage)
            for found in map(self._spectrum.at, SCAN)
        ]
        useful = max((lam for lam, rank, _ in scan if rank), default=0)
        least = min(leakage for _, _, leakage in scan)
        if moments is not self._spectrum.train:
            return (
                f"{start} the budget cannot be met on these rows, where the least leakage found"
                f" is {least:.3g}. Loosen it, or fit on more rows."
            )
        return (
            f"{start} all that X says about Y also says too much about S{self._cause_of_overlap()}."
            " Accept some leakage, with "
            + setting("lam", useful)
            + " or less, or with a "
            + setting("max_leakage")
            + f" above {least:.3g}. "
            + command("frontier", "frontier(...).curve()")
            + " shows the trade-off."
        )

    def _cause_of_overlap(self) -> str:
        """A clause for `_why_empty` on why hiding S leaves nothing of Y, or "" if unknown."""
        spectrum = self._spectrum
        if spectrum.label_rank == spectrum.sensitive_rank:
            return ", because Y is a function of S"
        if spectrum.at(1).rank:
            return ""
        return (
            f". Hiding S takes up to {spectrum.sensitive_rank} dimensions, and the features of X"
            f" have only {spectrum.U.shape[1]} that predict Y or S. Add columns, use a nonlinear"
            " kernel or more landmarks, or give S fewer classes"
        )

    def _warn_of_held_out_rows(self, encoder: Encoder) -> None:
        """Warn if, on validation rows, the encoder fails to predict Y or to hide S."""
        self._warn_if_useless(encoder)
        self._warn_if_memorised(encoder)

    def _warn_if_memorised(self, encoder: Encoder) -> None:
        """Warn if held-out rows leak more of S than the training rows and chance explain."""
        lam, rank = encoder.lam, encoder.n_components
        objective = self._schema.objective
        folds = self._leakage_checks
        excess = [fold.excess_leakage(lam, rank, objective, 1 / len(folds)) for fold in folds]
        if not (lam and excess and np.mean(excess) > TOLERATED_LEAKAGE):
            return
        least = encoder.train.leakage + float(np.mean(excess))
        found = max(least, encoder.validation.leakage if encoder.validation else 0)
        advice = "Use more rows, a larger " + setting("ridge") + " or fewer features"
        if self.kernel != "linear":
            advice = advice + ", or " + setting("kernel", "linear")
        warn(
            "S is hidden on the training rows only. Their leakage is"
            f" {encoder.train.leakage:.2f}, but that of held-out rows is {found:.2f} or more,"
            " which chance does not explain: the fit has memorised its rows. " + advice + "."
        )

    def _warn_if_useless(self, encoder: Encoder) -> None:
        """Warn unless the encoder's predictions beat a constant on validation rows."""
        folds = self._validation
        scores = encoder.validation
        if not (folds and scores):
            return
        if folds.beats_chance(encoder.lam, encoder.n_components):
            if scores.target_mse < folds.constant_mse or encoder._has_small_folds():
                return
            cause = "It overfits: raise the ridge, or use more rows"
        elif folds.beats_chance(0, self._spectrum.rank):
            cause = "Nearly all that X says about Y also reveals S: accept some leakage"
        else:
            cause = (
                "X may say nothing about Y, the rows of X and Y may be in different orders, or the"
                " rows may be too few. Check those, the columns' scales and the kernel"
            )
        warn(f"On validation rows, this encoder predicts Y no better than a constant. {cause}.")


def make_frontier(
    regression: RidgeRegression,
    schema: LabelSchema,
    ridge: float | None,
    origin: Origin,
    hides: bool = True,
) -> Frontier:
    """Solve a `regression`, from rows, batches or a private release, and return its frontier.

    If `ridge` is None, it is chosen by cross-validation.
    """
    ridge, folds = choose_ridge(regression, schema, ridge, hides)
    return frontier_of(regression, regression.solve(ridge), folds, schema, ridge, origin)


def frontier_of(
    regression: RidgeRegression,
    solution: Solution,
    folds: CrossValidation,
    schema: LabelSchema,
    ridge: float,
    origin: Origin,
) -> Frontier:
    """The frontier of a regression whose `solution` and `folds` at this `ridge` are at hand."""
    labels = solution.labels
    schema = schema.with_scales(labels.tt)
    spectrum = Spectrum(solution.regression, labels.tt, schema.objective)
    outputs = solution.projection.times(spectrum.U)
    if regression.data is not None:
        for part in class_covariances(outputs.map, regression.data, regression.work):
            spectrum.train.add_class(part.xx, part.xt, part.tt, part.count)
    return Frontier(
        outputs,
        spectrum,
        folds.at(ridge),
        HeldOutRows.of(folds, ridge, outputs.map, spectrum),
        folds.leakage_checks(ridge),
        schema,
        labels.t_mean[: schema.target_width],
        origin.solved_by(solution, ridge, regression.mixed),
    )
