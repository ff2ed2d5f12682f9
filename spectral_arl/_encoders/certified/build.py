"""The certified encoder: cut the fitting rows' predictions into levels, and certify."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from spectral_arl_backends import Host

from ..._base.adversaries import ANY, Certified, band_count
from ..._base.fingerprint import Fingerprint
from ..._base.model import Origin
from ..._core.advice import setting
from ..._core.errors import EmptyEncoderError, warn
from ..._core.precision import is_constant
from ..._core.workspace import Workspace
from ..._data.criteria import LabelSchema
from ..._data.dataset import Dataset
from ..._data.rows import Rows
from ..._input.matrices import read_rows
from ..._mapping.maps import Affine, Map
from ..._mapping.projection import Projection, host_outputs
from ..._moments.covariances import class_covariances, label_covariances, output_covariances
from ..._theory.spectral import Objective, OutputMoments, Scores
from ..calibration import Calibration
from ..encoder import Encoder
from ..groups import with_combinations, without_tiny_groups
from ..out_of_fold import OutOfFold, regress
from ..problem import Problem, TunedProblem
from .balance import Banding
from .bound import comparisons, make_certificate, warn_if_weak
from .certificate import Certificate
from .expectations import Expectations, calibrate
from .holdout import MAX_ADVANTAGE, HoldOut
from .later import band_numbers
from .maps import Levels
from .search import Search

# An encoder has collapsed if it explains under this share of what the unprotected model does.
COLLAPSED = 0.15
BY_LUCK = 4.0  # On n rows, luck can explain a share BY_LUCK / n of Y's variance.
_MAY_BE_EMPTY = 15  # expected rows, below which a band can miss the held-out rows by chance


@dataclass(frozen=True)
class Predictor:
    """A fitted model of the labels: its `projection` of X, and its calibrated `expectations`."""

    projection: Projection
    expectations: Expectations
    origin: Origin


class Learner(Protocol):
    """What predicts the labels from X: our own regression, or copies of someone else's model."""

    def learn_target(self, rows: Host) -> Host:
        """Fit Y, and return the out-of-fold scores of some of the fitting `rows`."""

    def learn_groups(self, groups: Dataset, rows: Host, objective: Objective) -> Predictor:
        """Fit the S of `groups` too, and calibrate both on the same `rows`."""

    def inputs(self, rows: Rows) -> Rows:
        """The inputs that the predictor's projection takes, for some `rows` of X."""


class _Regression:
    """The `Learner` of `fit`: one ridge regression of [Y S]."""

    _tuned: TunedProblem
    _fitted: OutOfFold

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def learn_target(self, rows: Host) -> Host:
        tuned = self._problem.tuned()
        self._fitted = regress(tuned, rows)
        self._tuned = replace(tuned, ready=None)  # the balance needs its memory
        return self._fitted.of_target

    def learn_groups(self, groups: Dataset, rows: Host, objective: Objective) -> Predictor:
        fitted = self._fitted.relabelled(groups, self._tuned)
        expectations = calibrate(fitted.values, groups.select(rows), objective)
        return Predictor(fitted.projection, expectations, fitted.origin)

    def inputs(self, rows: Rows) -> Rows:
        return rows


def fit_certified(problem: Problem, adversary: Certified, most: int | None) -> Encoder:
    """Fit a certified encoder from our own regression. Z has at `most` so many columns."""
    split = HoldOut.draw(problem.task, problem.schema, adversary, problem.settings.seed)
    task = replace(problem.task, data=split.shaping, validate=True, every_fold=True)
    schema = split.schema.for_labels_of(split.shaping)
    problem = replace(problem, task=task, schema=schema, hides=False)
    # Each of these refuses a job that is too large, the quickest first.
    split.balancing_rows()
    problem.solver()
    return certified_encoder(split, _Regression(problem), most)


def certified_encoder(split: HoldOut, learner: Learner, most: int | None = None) -> Encoder:
    """Learn the labels on the fitting rows, balance the predictions, and certify their bands."""
    rows = split.balancing_rows()
    split.check_attainable()
    scores = learner.learn_target(rows)
    with split.work.ops.job():
        groups = with_combinations(split.shaping, rows, scores, split.schema.criterion)
        schema = split.schema.with_scales(label_covariances(split.fitting, split.work).tt)
        model = learner.learn_groups(groups, rows, schema.objective)
        fitting, held = (
            replace(d, rows=learner.inputs(d.rows)) for d in (split.fitting, split.held)
        )
        origin = replace(
            model.origin, fingerprint=Fingerprint.of(fitting.rows, held.rows), copies=split.copies
        )
        split = replace(split, fitting=fitting, held=held, schema=schema)
        return _banded(split, replace(model, origin=origin), rows, most)


def _banded(split: HoldOut, model: Predictor, balancing: Host, most: int | None) -> Encoder:
    """The encoder that cuts the predictions into bands, which the `balancing` rows fill alike."""
    work, schema = split.work, split.schema
    data = without_tiny_groups(split.fitting, schema.criterion).select(balancing)
    compared = comparisons(data.sensitive, data.groups, schema.strata, work, only_present=True)
    ratio = len(split.held) / len(data)
    search = Search(model.expectations.rows, data, compared, split.adversary, ratio, split.seed)
    to_expected = model.projection.map.then(model.expectations.map)
    expected = host_outputs(to_expected, split.held.rows, np.arange(len(split.held)), work)
    held = replace(split.held, rows=read_rows(expected))
    banding, held_bands, certificate = _certify(split, search.candidates(), held)

    # A band's Z is its mean of Y, whitened.
    means = band_means(banding.of_rows, data)
    sizes = np.bincount(banding.of_rows)
    white, train = whitened(to_expected.then(banding.to(means)), split.fitting, schema, most, work)
    values = means @ white.weights + white.offset
    calibration = Calibration.fitted(band_logits(values, means)) if data.has_classes else None

    moments = moments_of(banding.to(values), held, schema, work.on_host())
    # Each prediction is scored as it was made. Least squares on these rows would flatter it.
    unprotected = model.expectations.target(held.rows.host(slice(0, len(held))))
    errors, explained = _held_out_errors(held, schema, means[held_bands], unprotected)
    numbers = band_numbers(values)
    shares = np.bincount(numbers[held_bands], minlength=numbers.max() + 1) / len(held)
    adversary = split.adversary
    if not isinstance(adversary.levels, tuple):
        adversary = replace(adversary, levels=max(2, len(means)))
    encoder = Encoder(
        lam=1.0,
        eigenvalues=np.zeros(white.width),
        train=train,
        validation=replace(moments.scores(np.eye(white.width)), target_mse=errors[0]),
        certificate=replace(certificate, shares=tuple(shares.tolist())),
        _projection=replace(model.projection, map=to_expected.then(banding.to(values))),
        _predictor=_band_predictor(values, means, sizes),
        _calibration=calibration,
        _schema=schema,
        _origin=model.origin,
        _explained=explained,
        _accuracy=_accuracies(held, means[held_bands], unprotected),
        _adversary=adversary,
    )
    _check_result(encoder, split)
    _check_bands(split, np.bincount(numbers, sizes) / sizes.sum(), shares)
    return encoder


def _band_predictor(values: Host, means: Host, sizes: Host) -> Affine:
    """Least squares from the bands' `values` of Z to their `means` of Y, weighted by `sizes`."""
    scale = np.sqrt(sizes)[:, None]
    coefficients = np.linalg.lstsq(scale * np.c_[values, np.ones(len(values))], scale * means)[0]
    return Affine(coefficients[:-1], coefficients[-1])


def _held_out_errors(
    held: Dataset, schema: LabelSchema, *predictions: Host
) -> tuple[list[float], tuple[float, ...]]:
    """For each of the `predictions` of Y, its mean squared error, and the share it explains."""
    Y = held.target.block(slice(None))
    units = schema.objective.units[: schema.target_width]
    errors = [float(np.mean((Y - predicted) ** 2, axis=0) @ units**2) for predicted in predictions]
    total = float(Y.var(axis=0) @ units**2)
    if not total:
        return errors, (0.0,) * len(errors)
    return errors, tuple(max(0.0, 1 - error / total) for error in errors)


def band_logits(values: Host, means: Host) -> Map:
    """The map from Z to the logits of its band, for bands with these `values` and `means` of Y."""
    nearest = Affine(-2 * values.T, np.sum(values**2, axis=1))
    return nearest.then(Levels(np.log(np.maximum(means, 1e-12))))


def band_means(bands: Host, data: Dataset) -> Host:
    """The mean of Y in each of the rows' `bands`, adjusted so that no two bands share one.

    Where bands have an order, their means are made to rise, unless they fall by more than noise.
    """
    from scipy.optimize import isotonic_regression

    # One more row, at the overall mean, keeps a band's probabilities away from 0 and 1.
    Y = data.target.block(slice(None))
    sizes = np.bincount(bands) + 1
    means = (np.array([np.bincount(bands, y) for y in Y.T]).T + Y.mean(axis=0)) / sizes[:, None]
    if not data.target.is_ordered:
        # Bands with the same few rows of each class would otherwise have one Z.
        return np.asarray(means + 1e-4 * np.linspace(0, 1, len(means))[:, None] * (Y[0] - means))
    last = means[:, -1]
    even = np.linspace(last.min(), last.max(), len(last))  # which tells apart bands that are pooled
    rising = isotonic_regression(last, weights=sizes).x
    squares = (Y[:, -1] - last[bands]) ** 2
    noise = np.maximum(np.bincount(bands, squares) / sizes, squares.mean()) / sizes
    luck = 2 * np.log(2 * len(last)) * len(data) / data.unit_count  # in squared standard errors
    if np.all((rising - last) ** 2 <= luck * noise):  # or else the bands take their true order
        last = rising
    last = 0.99 * last + 0.01 * even
    return np.column_stack([1 - last, last])[:, -Y.shape[1] :]


def _accuracies(held: Dataset, *predictions: Host) -> tuple[float, ...] | None:
    """The accuracy of each of the `predictions` on the `held` rows, if Y has classes."""
    if not held.has_classes:
        return None
    return tuple(float(np.mean(p.argmax(axis=1) == held.target.columns[0])) for p in predictions)


def _check_bands(split: HoldOut, planned: Host, shares: Host) -> None:
    """Warn if the bands are fewer than were asked for, or have other shares.

    `planned` has each band's share of the balanced rows, and `shares` that of the held-out rows.
    """
    asked = split.adversary.levels
    count = band_count(split.adversary)
    units = split.held.unit_count
    cause = "Rows with equal predictions share a band, and too few differ."
    found = np.sum((shares > 0) | (planned * units < _MAY_BE_EMPTY))
    if found < (count or 0):
        warn(f"There are {found} bands, not the {count} that were asked for. {cause}")
    elif isinstance(asked, tuple) and np.abs(shares - asked).max() > 0.02 + 2 / units**0.5:
        warn(f"The bands have the shares {shares.round(3).tolist()}, not {list(asked)}. {cause}")


def _check_result(encoder: Encoder, split: HoldOut) -> None:
    """Refuse an encoder that is empty, and warn of one that proves or keeps next to nothing."""
    assert encoder.certificate and encoder._explained
    kept, unprotected = encoder._explained
    rows = len(split.held)
    advice = "Accept more leakage, with " + MAX_ADVANTAGE
    if split.fitting.has_classes and not split.schema.strata:
        advice += ", or hide S within the classes of Y, with " + setting(
            "criterion", "equalized_odds"
        )
    cost = f"Without protection, the same model explains {unprotected:.1%} of Y's variance"
    if not encoder.n_components:
        raise EmptyEncoderError(
            "With "
            + ANY
            + " the encoder is empty (Z has no columns): all that X says about Y also reveals S."
            f" {cost}. " + advice + "."
        ).about(encoder)
    warn_if_weak(encoder.certificate, rows, "set fewer levels")
    # Few bands can follow only a few of Y's columns, whatever S is.
    room = min(1, encoder.certificate.levels / split.schema.target_width)
    if kept < BY_LUCK / rows:
        warn(
            "On the held-out rows, this encoder predicts Y no better than a constant. X may say"
            f" nothing about Y, or nothing that does not also reveal S. {cost}."
        )
    elif kept < COLLAPSED * room * (unprotected - BY_LUCK / rows):
        warn(
            f"On the held-out rows, this encoder explains only {kept:.1%} of Y's variance. {cost},"
            " so most of what X says about Y was given up to hide S. " + advice + "."
        )


def _certify(
    split: HoldOut, candidates: list[Banding], held: Dataset
) -> tuple[Banding, Host, Certificate]:
    """Choose one of the `candidates`, and give it, the `held` rows' bands and its certificate.

    Several candidates are tested in their order, which was fixed beforehand, until one misses
    `max_advantage`. That chooses among them without spending any confidence. But the one that is
    chosen may have been lucky, so it is certified at `max_advantage` itself, unless it is the last.
    """
    limit = split.adversary.max_advantage or np.inf
    chosen = None
    for banding in candidates:
        numbered = banding.to(np.arange(banding.count, dtype=float)[:, None])
        bands = host_outputs(numbered, held.rows, np.arange(len(held)), split.work.on_host())
        bands = bands.astype("int64").ravel()
        certificate = make_certificate(
            split.comparisons, bands, split.adversary.confidence, len(candidates)
        )
        certificate = replace(certificate, within=tuple(split.schema.strata))
        if certificate.advantage > limit:
            if chosen is None:
                reached = certificate.advantage
                raise split.too_few_rows(f"the safest encoder found reaches {reached:.3f}", reached)
            banding, bands, certificate = chosen
            by_group = tuple(replace(bound, advantage=limit) for bound in certificate.by_group)
            return banding, bands, replace(certificate, advantage=limit, by_group=by_group)
        chosen = banding, bands, certificate
    assert chosen
    return chosen


def moments_of(outputs: Map, data: Dataset, schema: LabelSchema, work: Workspace) -> OutputMoments:
    """The second moments of the map `outputs` with the labels of `data`, ready to be scored."""
    (total,) = output_covariances(outputs, data, work)
    return total.scored(schema.objective, class_covariances(outputs, data, work))


def whitened(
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
