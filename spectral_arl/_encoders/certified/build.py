"""The certified encoder: cut the fitting rows' predictions into levels, and certify."""

from dataclasses import replace

import numpy as np

from spectral_arl_backends import Host

from ..._advice import setting
from ..._base.adversaries import ANY
from ..._base.model import Origin
from ..._errors import EmptyEncoderError, warn
from ..._input.dataset import Dataset, LabelSchema
from ..._input.rows import read_rows
from ..._maps import Affine, Map
from ..._moments.covariances import class_covariances, output_covariances
from ..._precision import is_constant
from ..._projection import host_outputs
from ..._solvers.base import RidgeRegression, Solution
from ..._solvers.plan import Task
from ..._spectral import OutputMoments, Scores
from ..._tuning import choose_ridge
from ..._workspace import Workspace
from ..calibration import Calibration
from ..encoder import Encoder
from .certificate import Certificate, make_certificate, warn_if_weak
from .expectations import calibrate
from .holdout import MAX_ADVANTAGE, HoldOut
from .levels import Predictions
from .maps import Levels
from .search import Candidate, Search

_COLLAPSED = 0.15  # of what the unprotected model explains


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
    search = Search(expectations.rows, Task(data, work), schema, split.adversary, ratio, split.seed)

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
    logits = nearest.then(Levels(np.log(np.maximum(means, 1e-12)))) if data.has_classes else None

    projection = replace(solution.projection, map=to_means.then(Z))
    on_held = replace(split.held, rows=read_rows(held))
    validation = _moments(costs.then(Levels(values)), on_held, schema, work.on_host())
    scores = validation.scores(np.eye(Z.width))
    # The first columns of `held` are y(x), the same regression's prediction of Y.
    p = schema.target_width
    free = _moments(Affine.linear(np.eye(held.shape[1], p)), on_held, schema, work.on_host())
    errors = scores.target_mse, free.scores(np.eye(p)).target_mse
    kept, unprotected = (
        max(0.0, 1 - mse / validation.total_y) if validation.total_y else 0.0 for mse in errors
    )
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
        _origin=origin.solved_by(solution, ridge, regression.mixed),
        _explained=(kept, unprotected),
        _adversary=replace(split.adversary, levels=max(2, len(means))),
    )
    advice = "Accept more leakage, with " + MAX_ADVANTAGE
    if data.has_classes and not schema.strata:
        advice += ", or hide S within the classes of Y, with " + setting(
            "criterion", "equalized_odds"
        )
    cost = f"Without protection, the same model explains {unprotected:.1%} of Y's variance"
    if not Z.width:
        raise EmptyEncoderError(
            "With "
            + ANY
            + " the encoder is empty (Z has no columns): all that X says about Y also reveals S."
            f" {cost}. " + advice + "."
        ).about(encoder)
    warn_if_weak(certificate, len(held), "set fewer levels")
    if kept < _by_chance(Z.width, len(held)):
        warn(
            "On the held-out rows, this encoder predicts Y no better than a constant. X may say"
            f" nothing about Y, or nothing that does not also reveal S. {cost}."
        )
    elif kept < _COLLAPSED * (unprotected - _by_chance(p, len(held))):
        warn(
            f"On the held-out rows, this encoder explains only {kept:.1%} of Y's variance. {cost},"
            " so most of"
            " what X says about Y was given up to hide S. " + advice + "."
        )
    return encoder


def _by_chance(columns: int, rows: int) -> float:
    """About the most variance that least squares explains from so many columns of noise."""
    return float(columns + 2 * columns**0.5) / rows


def _regress(
    split: HoldOut, regression: RidgeRegression, ridge: float | None
) -> tuple[Solution, Host, Dataset, float]:
    """The fit, some rows' out-of-fold fitted values, those rows, and the ridge.

    The levels are balanced on the folds' predictions and applied to the fit's. So that both are
    shrunk alike, the fit takes the ridge that the folds do, which is for fewer rows.
    """
    chosen, folds = choose_ridge(regression, split.schema, ridge, hides=False)
    count, data = len(folds.regression.folds), folds.regression.data
    if data is None or not count:
        raise ValueError(ANY + " needs rows enough to validate on. Give more rows or groups.")
    share = (count - 1) / count
    if folds.regression is regression and regression.iterates:  # one ridge, for one shared solve
        share = 1.0
    for_folds, ridge = (chosen, chosen / share) if ridge is None else (ridge * share, ridge)
    rows = split.balancing_rows()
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
