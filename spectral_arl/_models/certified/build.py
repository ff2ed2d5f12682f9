"""The certified encoder: hold rows out, cut the others' predictions into levels, and certify."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from ..._errors import EmptyEncoderError, warn
from ..._input.dataset import Dataset, LabelSchema, condition_on_target, with_criterion
from ..._input.rows import read_rows
from ..._maps import Affine, Map
from ..._moments.covariances import class_covariances, output_covariances
from ..._precision import is_constant
from ..._projection import host_outputs
from ..._solvers.base import RidgeRegression, Solution
from ..._spectral import OutputMoments, Scores
from ..._tuning import choose_ridge
from ..._workspace import Workspace
from ..adversaries import Certified
from ..base import Origin
from ..calibration import Calibration, has_classes
from ..encoder import Encoder
from .certificate import (
    Certificate,
    Comparison,
    comparisons,
    make_certificate,
    warn_if_weak,
    with_numbers_binned,
)
from .expectations import calibrate
from .levels import Predictions
from .maps import Levels
from .search import Candidate, Search, most_levels

_FEWEST_ROWS = 100  # to fit on
_MOST_ROWS = 200_000  # on which the levels are balanced


@dataclass(frozen=True)
class HoldOut:
    """The rows that shape the encoder, and those that are kept for its certificate."""

    fitting: Dataset
    held: Dataset
    schema: LabelSchema
    adversary: Certified
    seed: int

    @classmethod
    def draw(cls, data: Dataset, schema: LabelSchema, adversary: Certified, seed: int) -> "HoldOut":
        if data.weights is not None:
            raise ValueError(
                'adversary="any" takes no sample_weight: its certificate counts independent rows,'
                " and would be too confident. Leave the weights out, or draw the rows that they"
                " describe, with groups= for any that repeat."
            )
        units = np.arange(len(data)) if data.groups is None else data.groups
        count = int(units.max()) + 1
        is_held = (np.random.default_rng(seed).permutation(count) < adversary.holdout * count)[
            units
        ]
        fitting, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        if len(fitting) < _FEWEST_ROWS or count * (1 - adversary.holdout) < 5:
            raise ValueError(
                f'adversary="any" needs at least {_FEWEST_ROWS} rows, in at least 5 groups, beside'
                f" those that it holds out; got {len(fitting)}, from {count} in all. Its"
                " certificate takes thousands to mean much."
            )
        rows, binned_S = (
            data.rows.filled_from(fitting),
            with_numbers_binned(data.sensitive, fitting),
        )
        data = replace(data, rows=rows, sensitive=binned_S)
        first, binned = with_criterion(data.select(fitting), schema.criterion)
        S = condition_on_target(schema.criterion, data.target, data.sensitive, None)
        binned = replace(binned, scale_labels=schema.scale_labels)
        return cls(first, replace(data, sensitive=S).select(held), binned, adversary, seed)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return comparisons(self.held.sensitive, self.held.groups, self.schema.strata)

    def check_attainable(self) -> None:
        """Refuse, before any work, a `max_advantage` that the sampling error alone exceeds."""
        margin = max(c.margins(self.adversary.confidence).max() for c in self.comparisons)
        if self.adversary.max_advantage and margin >= self.adversary.max_advantage:
            raise self.too_few_rows(f"their sampling error alone is {min(1, margin):.3f}", 0)

    def too_few_rows(self, evidence: str, reached: float) -> ValueError:
        """Two levels need the margin, and room for about two standard errors of their imbalance."""
        limit, rows = self.adversary.max_advantage, len(self.fitting) + len(self.held)
        assert limit
        found = comparisons(self.fitting.sensitive, self.fitting.groups, self.schema.strata)
        worst = max(found, key=lambda comparison: comparison.variance.max())
        start = (
            f"max_advantage={limit:g} cannot be certified on {len(self.held):,} held-out rows:"
            f" {evidence}."
        )
        group = worst.groups[int(worst.counts.argmin())]
        if not worst.counts.all():
            return ValueError(
                f"{start} For {worst.name}, the group {group!r} has next to no rows. Merge it with"
                " another, or drop it."
            )
        ratio = len(self.held) / len(self.fitting)
        margin = worst.margins(self.adversary.confidence).max() / ratio**0.5
        bound = max(1.1 * reached, margin + np.sqrt(worst.variance.max() * (1 + 1 / ratio)))
        needed = float(f"{rows * max(1.2, (bound / limit) ** 2):.2g}")
        return ValueError(
            f"{start} It would take about {needed:,.0f} rows in all, where there are {rows:,}. The"
            f" limit is set by the group {group!r} of {worst.name}. Use more rows, a larger holdout"
            " or a larger max_advantage, or merge small groups."
        )

    def balancing_rows(self, work: Workspace) -> Host:
        """The fitting rows on which the levels are balanced: all, unless they are very many."""
        data, labels = self.fitting, self.fitting.label_width
        levels = most_levels(self.adversary, data)
        each = 8 * (12 * labels + 200 + 6 * levels + min(300, levels * sum(data.sensitive.widths)))
        fixed = 8 * len(self.held) * (2 * labels + 2 * levels + 20)
        job = f'adversary="any" with {labels:,} label columns'
        work.check_memory(2 * (fixed + each * min(len(data), 5000)), job, "Allow more memory.")
        return np.sort(data.draw(min(_MOST_ROWS, (work.memory // 2 - fixed) // each), self.seed))


def certified_encoder(
    split: HoldOut,
    regression: RidgeRegression,
    ridge: float | None,
    origin: Origin,
    most: int | None,
) -> Encoder:
    """From the regression on the fitting rows, with at most `most` columns in Z."""
    work, schema = regression.work, split.schema.with_units(regression.labels.tt)
    solution, fitted, data, ridge = _regress(split, regression, ridge)
    expectations = calibrate(fitted, data, schema.objective)
    ratio = len(split.held) / len(data)
    search = Search(expectations.rows, data, schema, split.adversary, ratio, split.seed)

    front = solution.predictor().then(expectations.map)
    held = host_outputs(front, split.held.rows, np.arange(len(split.held)), work)
    costs, levels, certificate = _certify(split, search.candidates(), expectations.rows, held)

    # One more row, at the overall mean, keeps a level's probabilities away from 0 and 1.
    Y, sizes = data.target.block(slice(None)), np.bincount(levels)
    means = (np.array([np.bincount(levels, column) for column in Y.T]).T + Y.mean(axis=0)) / (
        sizes[:, None] + 1
    )
    to_means = front.then(costs).then(Levels(means))
    Z, train = _whitened(to_means, split.fitting, schema, most, work)
    values = means @ Z.weights + Z.offset
    scale = np.sqrt(sizes)[:, None]
    predictor = np.linalg.lstsq(scale * np.c_[values, np.ones(len(values))], scale * means)[0]
    nearest = Affine(-2 * values.T, np.sum(values**2, axis=1))
    logits = nearest.then(Levels(np.log(np.maximum(means, 1e-12)))) if has_classes(data) else None

    projection = replace(solution.projection, map=to_means.then(Z))
    on_held = replace(split.held, rows=read_rows(held))
    validation = _moments(costs.then(Levels(values)), on_held, schema, work.on_host())
    scores = validation.scores(np.eye(Z.width))
    encoder = Encoder(
        lam=1.0,
        eigenvalues=np.zeros(Z.width),
        train=train,
        validation=scores,
        certificate=certificate,
        _projection=projection,
        _predictor=Affine(predictor[:-1], predictor[-1]),
        _calibration=Calibration.fitted(logits) if logits else None,
        _schema=schema,
        _origin=origin.solved_by(solution, ridge, work),
        _adversary=replace(split.adversary, levels=max(2, len(means))),
    )
    if not Z.width:
        error = EmptyEncoderError(
            'With adversary="any" the encoder is empty (Z has no columns): all that X says about Y'
            " also reveals S. Accept more leakage, with adversary=sa.Certified(max_advantage=...),"
            ' or hide S within the classes of Y, with criterion="equalized_odds".'
        )
        error.encoder = encoder
        raise error
    warn_if_weak(certificate, len(held), "set fewer levels")
    if scores.target_mse > validation.total_y * (1 - (Z.width + 2 * Z.width**0.5) / len(held)):
        warn(
            "On the held-out rows, this encoder predicts Y no better than a constant. X may say"
            " nothing about Y, or nothing that does not also reveal S."
        )
    return encoder


def _regress(
    split: HoldOut, regression: RidgeRegression, ridge: float | None
) -> tuple[Solution, Host, Dataset, float]:
    """The fit, some rows' out-of-fold fitted values, those rows, and the ridge.

    The levels are balanced on the folds' predictions and applied to the fit's. So that both are
    shrunk alike, the fit takes the ridge that the folds do, which is for fewer rows.
    """
    chosen, folds = choose_ridge(regression, split.schema, ridge)
    count, data = len(folds.regression.folds), folds.regression.data
    if data is None or not count:
        raise ValueError(
            'adversary="any" needs rows enough to validate on. Give more rows or groups.'
        )
    share = (count - 1) / count
    for_folds, ridge = (chosen, chosen / share) if ridge is None else (ridge * share, ridge)
    rows = split.balancing_rows(regression.work)
    return regression.solve(ridge), folds.predictions(for_folds, rows), data.select(rows), ridge


def _certify(
    split: HoldOut, candidates: list[Candidate], rows: Predictions, held: Host
) -> tuple[Affine, Host, Certificate]:
    """A candidate's costs of the levels that it uses, the levels of `rows`, and its certificate.

    Several candidates are tested in their order, which was fixed beforehand, until one misses
    `max_advantage`. That chooses among them without spending any confidence. But the one that is
    chosen may have been lucky, so it is certified at `max_advantage` itself, unless it is the last.
    """
    limit, chosen = split.adversary.max_advantage or np.inf, None
    for candidate in candidates:
        rule = candidate.rule
        used, levels = np.unique(rule.levels(rows), return_inverse=True)
        costs = Affine(np.hstack([rule.slopes, rule.multipliers])[used].T, rule.offsets[used])
        found = np.argmin(held @ costs.weights + costs.offset, axis=1)
        certificate = make_certificate(split.comparisons, found, split.adversary.confidence)
        certificate = replace(certificate, within=tuple(map(str, split.schema.strata)))
        if certificate.advantage > limit:
            if chosen is None:
                reached = certificate.advantage
                raise split.too_few_rows(f"the safest encoder found reaches {reached:.3f}", reached)
            return *chosen[:2], replace(chosen[2], advantage=limit)
        chosen = costs, levels, certificate
    assert chosen
    return chosen


def _moments(outputs: Map, data: Dataset, schema: LabelSchema, work: Workspace) -> OutputMoments:
    (total,) = output_covariances(outputs, data, work)
    return total.scored(schema.objective, class_covariances(outputs, data, work))


def _whitened(
    outputs: Map, data: Dataset, schema: LabelSchema, most: int | None, work: Workspace
) -> tuple[Affine, Scores]:
    """The map that gives `outputs` mean 0 and identity covariance on `data`, and their scores."""
    (total,) = output_covariances(outputs, data, work)
    varies = ~is_constant(np.diagonal(total.xx), total.x_mean, "float64")
    total = total.map_features(np.diag(1.0 * varies))
    moments = total.scored(schema.objective, class_covariances(outputs, data, work))
    best_first = np.linalg.pinv(moments.factor) @ np.linalg.svd(moments.y)[0][:, :most]
    G = moments.whitened(best_first)
    return Affine(G, -total.x_mean @ G), moments.scores(G)
