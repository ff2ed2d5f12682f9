"""Every trade-off of one fit."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host, to_host

from . import _checks
from ._encoder import Encoder, Predictor
from ._errors import warn
from ._features.projection import Projection
from ._features.stream import class_moments
from ._immutable import Immutable
from ._input.dataset import Dataset, LabelSchema, read_held_out_set
from ._origin import Fitted, Origin
from ._solvers.solution import Solution
from ._tradeoff.budget import Choice, search
from ._tradeoff.scores import Curve, Joint, Scores, joint_on, label_units
from ._tradeoff.spectrum import Spectrum
from ._tradeoff.validation import Validation

_ROUNDING = 1e-12  # by which a budget may pass its bound


@dataclass(frozen=True)
class Bounds:
    """Lemma 4's bounds on the training rows: the scores at lam = 0 and at lam = 1.

    With a ridge the errors need not be monotone in lam, so these are the extremes of the curve.

    Attributes
    ----------
    target_mse : (gamma_min, gamma_max)
    adversary_mse : (alpha_min, alpha_max)
    """

    target_mse: tuple[float, float]
    adversary_mse: tuple[float, float]


@dataclass(frozen=True)
class Request:
    """One point of the trade-off, as the user asked for it: `name` = `value`."""

    name: str
    value: float
    n_components: int | None

    @classmethod
    def of(cls, lam: Any, max_leakage: Any, min_adversary_mse: Any, n_components: Any) -> "Request":
        options = {"lam": lam, "max_leakage": max_leakage, "min_adversary_mse": min_adversary_mse}
        given = {name: value for name, value in options.items() if value is not None}
        if len(given) > 1:
            both = " and ".join(f"{name}={value!r}" for name, value in given.items())
            raise ValueError(f"Got {both}, which each set the trade-off. Give at most one.")
        name, value = next(iter(given.items()), ("lam", 1.0))
        value = _checks.number(name, value, 0, np.inf if name == "min_adversary_mse" else 1)
        most = None if n_components is None else _checks.integer("n_components", n_components)
        return cls(name, value, most)

    def __str__(self) -> str:
        return f"{self.name}={self.value:g}"

    def limit(self, rank: int) -> int:
        return min(rank, self.n_components or rank)


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Fitted, Immutable):
    """The optimal encoders for all trade-offs. Made by `frontier` and `Moments.frontier`.

    Nothing here reads the training rows again: each encoder costs one eigendecomposition of the
    size of the labels.
    """

    _projection: Projection
    _spectrum: Spectrum
    _validation: Validation | None
    _schema: LabelSchema
    _units: Host
    _origin: Origin

    @cached_property
    def bounds(self) -> Bounds:
        """How far each error can move, on the training rows."""
        curve = self.curve(None if self.ridge else [0, 1])
        target = float(curve.target_mse.min()), float(curve.target_mse.max())
        return Bounds(target, (float(curve.adversary_mse.min()), self._spectrum.train.total_s))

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
        """The encoder for one trade-off. The arguments are those of `fit`.

        A budget is met on the training rows or, if they are given, on the rows X, Y, S. Where only
        an empty Z meets it, that is an error on given rows, and a warning on the training rows.
        """
        request = Request.of(lam, max_leakage, min_adversary_mse, n_components)
        if request.name == "lam" and X is not None:
            raise ValueError(
                "X, Y and S are the rows on which to meet a budget, but there is none. Give"
                " max_leakage or min_adversary_mse, or use encoder.evaluate(X, Y, S)."
            )
        joint = self._joint(X, Y, S, sample_weight)
        encoder = self._encoder(request, joint)
        if not encoder.n_components:
            if X is not None:
                raise ValueError(self._why_empty(request, joint))
            warn(self._why_empty(request, joint))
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
        """The scores at each of `lams` (by default 101, from 0 to 1).

        They are those of the training rows or, if they are given, of the rows X, Y, S.
        """
        lams = np.linspace(0, 1, 101) if lams is None else np.atleast_1d(to_host(lams))
        if lams.ndim != 1 or not lams.size:
            raise ValueError(f"lams must be a list of numbers from 0 to 1; got shape {lams.shape}.")
        requests = [
            Request.of(_checks.number("lam", v, 0, 1), None, None, n_components) for v in lams
        ]
        joint = self._joint(X, Y, S, sample_weight)
        choices = [self._choose(request, joint) for request in requests]
        scores = np.array([astuple(joint.scores(c.directions.first(c.rank))) for c in choices]).T
        ranks = np.array([choice.rank for choice in choices])
        return Curve(lams.astype(float), scores[0], scores[1], scores[2], ranks)

    def __repr__(self) -> str:
        (y_low, y_high), (s_low, s_high) = astuple(self.bounds)
        return (
            f"Frontier({self._origin.describe(self.kernel, self.solver)})\n"
            f"  on {self._origin.where}, against a linear adversary only:\n"
            f"  target_mse from {y_low:.6g} to {y_high:.6g},"
            f" adversary_mse from {s_low:.6g} to {s_high:.6g}"
        ) + self._origin.footnotes()

    def _joint(self, X: Any, Y: Any, S: Any, sample_weight: Any) -> Joint:
        missing = [name for name, value in zip("XYS", (X, Y, S), strict=True) if value is None]
        if len(missing) == 3 and sample_weight is None:
            return self._spectrum.train
        if missing:
            raise ValueError(f"Held-out rows need X, Y and S; got no {' or '.join(missing)}.")
        projection = self._projection
        data, schema = read_held_out_set(X, Y, S, sample_weight, projection.layout, self._schema)
        return joint_on(projection, data, schema, self._units, self._origin.runner)

    def _choose(self, request: Request, joint: Joint) -> Choice:
        spectrum, value = self._spectrum, request.value
        if request.name == "lam":
            found = spectrum.directions(value)
            return Choice(found, request.limit(found.negative))
        on_leakage = request.name == "max_leakage"
        if not on_leakage and value > joint.total_s * (1 + _ROUNDING):
            raise ValueError(
                f"{request} is impossible: an adversary who sees nothing has an error of"
                f" {joint.total_s:.6g}. Ask for at most that; frontier(...).bounds gives the range."
            )

        def excess(scores: Scores) -> float:
            if on_leakage:
                return scores.leakage - max(value, _ROUNDING**2)
            return min(value, joint.total_s) - scores.adversary_mse

        strictest = value == 0 if on_leakage else value >= joint.total_s
        if strictest and joint is spectrum.train:
            return self._choose(Request("lam", 1.0, request.n_components), joint)
        free = self._choose(Request("lam", 0.0, request.n_components), joint)
        scores = joint.scores(free.directions.first(free.rank))
        if excess(scores) > 0:
            return search(spectrum, joint, excess, free.rank)
        warn(f"{request} does not bind: the encoder that ignores S meets it, with {scores}.")
        return free

    def _useful_encoder(self, request: Request) -> Encoder:
        encoder = self._encoder(request, self._spectrum.train)
        if not encoder.n_components:
            raise ValueError(self._why_empty(request, self._spectrum.train))
        return encoder

    def _encoder(self, request: Request, joint: Joint) -> Encoder:
        choice, spectrum = self._choose(request, joint), self._spectrum
        found, rank = choice.directions, choice.rank
        G = spectrum.train.whitened(found.first(rank))
        return Encoder(
            found.lam,
            found.values[:rank],
            spectrum.train.scores(G),
            self._validation.scores(found.lam, rank) if self._validation else None,
            self._projection.then(G),
            Predictor(spectrum.coefficients(G), spectrum.target_mean),
            self._schema,
            self._units,
            self._origin,
        )

    def _why_empty(self, request: Request, joint: Joint) -> str:
        start = f"With {request} the encoder is empty (Z has no columns):"
        if not self._spectrum.rank:
            return f"{start} no feature of X is correlated with Y. Try another kernel."
        scan = [self._spectrum.directions(float(lam)) for lam in np.linspace(0, 1, 101)]
        useful = max((found.lam for found in scan if found.negative), default=0)
        least = min(joint.scores(found.first(1)).leakage for found in scan)
        if joint is not self._spectrum.train:
            return (
                f"{start} the budget cannot be met on these rows, where the least leakage found"
                f" is {least:.3g}. Loosen it, or fit on more rows."
            )
        return (
            f"{start} all that X says about Y also says too much about S, as when Y is a function"
            f" of S. Accept some leakage, with lam={useful:g} or less, or with a max_leakage above"
            f" {least:.3g}. frontier(...).curve() shows the trade-off."
        )


def make_frontier(
    solution: Solution,
    validation: Validation | None,
    schema: LabelSchema,
    scale_labels: bool,
    origin: Origin,
    data: Dataset | None = None,
) -> Frontier:
    """The training rows, `data`, are needed where S is hidden within classes."""
    units = label_units(solution.labels.tt, schema, scale_labels)
    spectrum = Spectrum(solution.regression, solution.labels, schema, units)
    projection = solution.projection.then(spectrum.outputs)
    if data is not None:
        spectrum.train = spectrum.train.within(class_moments(projection, data, origin.runner))
    return Frontier(projection, spectrum, validation, schema, units, origin)
