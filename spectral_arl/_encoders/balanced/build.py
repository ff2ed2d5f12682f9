"""The default encoder: the closed form if S does not show in it, and otherwise a balanced Z.

    closed form -> does S show in its out-of-fold Z? -> no: it is returned unchanged
                                                     -> yes: a flow, or bands, probed in turn

A flow suits two classes or one number. Other targets get bands, as does a flow that leaves a leak.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._advice import command, setting
from ..._base.adversaries import ANY, LINEAR_ADVERSARY, NONLINEAR, Nonlinear
from ..._base.logistic import calibration_rows, fit_logits
from ..._errors import EmptyEncoderError, escaped, warn
from ..._input.dataset import Dataset, LabelSchema
from ..._input.rows import read_rows
from ..._input.split import MIN_ROWS_TO_HOLD_OUT, MIN_UNITS
from ..._maps import Affine
from ..._solvers.base import RidgeRegression
from ..._tuning import CrossValidation, choose_ridge
from ..._workspace import Workspace
from ..calibration import Calibration
from ..certified.build import COLLAPSED, band_logits, moments_of, whitened
from ..encoder import Encoder
from ..frontier import Frontier, TradeOff, frontier_of
from ..groups import with_combinations, with_groups
from ..out_of_fold import OutOfFold
from ..problem import Problem, TunedProblem
from .mechanisms import Balance, balance
from .probe import Leak
from .report import EQUALIZED_ODDS, Findings
from .sample import Sample, most_rows, rows_to_predict

_ROWS_FOR_A_CLASS = 30  # of Y, below which bands destroy the task
_ENOUGH_ROWS = 14_000  # in a trial balance, which is then not fitted again with its held-out rows
_ENOUGH_TO_PROBE = 3000
_GOOD_ENOUGH = 0.54  # an AUC, above which the next balance is tried
_CLEAR_GAIN = 0.02  # of AUC, for which a later trial is preferred


@dataclass(frozen=True)
class _ClosedForm:
    """The paper's `encoder`. Out of fold, its regression has `fitted`, and it predicts `Y`."""

    frontier: Frontier
    encoder: Encoder
    fitted: OutOfFold | None = None
    Y: Host | None = None


@dataclass(frozen=True)
class _Trial:
    """A balance that was `tried` without the held-out rows, and the `final` one like it."""

    tried: Balance
    final: Balance
    leak: Leak


def fit_balanced(problem: Problem, wanted: TradeOff, asked: Nonlinear | None) -> Encoder:
    """The encoder for adversary="auto", or for the nonlinear adversary that was `asked` for."""
    data, work, seed = problem.task.data, problem.task.work, problem.settings.seed
    first = asked or Nonlinear(discrete=not data.target.is_ordered)
    if (too_few := _why_not(data, first)) and asked:
        raise ValueError(NONLINEAR + f" {too_few}. Give more, or use " + LINEAR_ADVERSARY + ".")
    problem = replace(problem, task=replace(problem.task, validate=True))
    problem.solver()
    groups = with_groups(data, problem.schema.criterion)
    most = most_rows(groups, work)
    tuned = problem.tuned()
    closed = tuned.run(partial(_closed_form, tuned, wanted, most))
    encoder = closed.encoder
    if closed.fitted is None or closed.Y is None:
        if asked:
            raise ValueError(NONLINEAR + " needs Y and S to vary in every fold. Give more rows.")
        closed.frontier._warn_of_held_out_rows(encoder)
        _warn_of_few_rows(None, too_few or "needs Y and S to vary in every fold")
        return encoder
    with work.ops.job():
        sample = Sample.of(closed.fitted, problem.task, encoder._schema.objective, seed)
        Z = _leading_axes(closed.Y[sample.at], encoder.n_components)
        findings = Findings(sample.leak(Z), in_target=sample.leak_in_target())
        if too_few or not (asked or findings.closed.shows):
            closed.frontier._warn_of_held_out_rows(encoder)
            if too_few:
                _warn_of_few_rows(findings.closed, too_few)
            findings = replace(findings, too_few_rows=bool(too_few))
            return _with_costs(encoder, findings, sample, Z, sample, Z, work)
        closed.frontier._warn_if_useless(encoder)
        criterion, fitted = problem.schema.criterion, closed.fitted
        groups = with_combinations(groups, fitted.rows, fitted.of_target, criterion)
        fitted = fitted.relabelled(groups, tuned)
        return _Balancing(encoder, fitted, problem, wanted.n_components).run(findings, first, asked)


def _why_not(data: Dataset, how: Nonlinear) -> str:
    """What a balance needs that these rows lack, or nothing."""
    rows, units = len(data.present()), data.unit_count
    fewest = MIN_ROWS_TO_HOLD_OUT
    if how.discrete:
        fewest = max(fewest, _ROWS_FOR_A_CLASS * sum(data.target.widths))
    if rows < fewest:
        return f"needs at least {fewest:,} rows; got {rows:,}"
    if units < 2 * MIN_UNITS:
        return f"needs at least {2 * MIN_UNITS} groups; got {units}"
    return ""


def _closed_form(
    tuned: TunedProblem,
    wanted: TradeOff,
    most: int,
    regression: RidgeRegression,
    ridge: float | None,
) -> _ClosedForm:
    schema, seed = tuned.problem.schema, tuned.problem.settings.seed
    ridge, folds = choose_ridge(regression, schema, ridge, hides=True)
    whole = regression.solve(ridge)
    frontier = frontier_of(regression, whole, folds, schema, ridge, tuned.origin)
    encoder = frontier._nonempty_encoder(wanted)
    if folds.regression is not regression:  # the search's own, which a given ridge would not have
        folds = CrossValidation(regression, schema, hides=True)
    if not len(rows := rows_to_predict(regression, most, seed)):
        return _ClosedForm(frontier, encoder)
    values, Y = folds.predictions_with_encoder(ridge, rows, encoder.n_components)
    fitted = OutOfFold.of(regression, whole, rows, values, encoder._origin)
    return _ClosedForm(frontier, encoder, fitted, Y)


def _leading_axes(Y: Host, count: int) -> Host:
    """Each fold's encoder has its own axes. These are the ones that their predictions share."""
    centred = Y - Y.mean(axis=0)
    return np.asarray(centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count])


def _warn_of_few_rows(leak: Leak | None, reason: str) -> None:
    """So few rows hide a leak from the probe too, so a low AUC is no comfort."""
    found = "The rows are too few even to look for it."
    if leak and leak.chance < 1:
        found = (
            f"On held-out rows a probe finds {escaped(leak.attribute)} in Z with an AUC of"
            f" {leak.auc:.2f}, where luck gives up to {leak.chance:.2f}, and an adversary with more"
            " rows can find more."
        )
    warn(
        f"Z is not safe: it is the closed form, which can show S to any model but a linear one, as"
        f" a balance {reason}. {found} Give more rows or, to accept that, pass "
        + LINEAR_ADVERSARY
        + "."
    )


class _Balancing:
    """Replaces the `closed` form's Z by a balance of the regression's out-of-fold values."""

    def __init__(
        self, closed: Encoder, fitted: OutOfFold, problem: Problem, most: int | None
    ) -> None:
        self._closed, self._fitted, self._most = closed, fitted, most
        self._data, self._work = problem.task.data, problem.task.work
        self._schema: LabelSchema = closed._schema
        seed = problem.settings.seed
        self._sample = Sample.of(fitted, problem.task, self._schema.objective, seed)
        self._train, self._held = self._sample.split()

    def run(self, findings: Findings, first: Nonlinear, asked: Nonlinear | None) -> Encoder:
        """Try balances until one hides S on the held-out rows, and make an encoder of the best."""
        best = None
        for how, rank in self._candidates(first, asked):
            trial = self._try(how, rank)
            if not (trial.leak.shows and trial.leak.auc > _GOOD_ENOUGH):
                best = trial
                break
            if best is None or trial.leak.auc < best.leak.auc - _CLEAR_GAIN:
                best = trial
        assert best
        tried = best.tried
        encoder = _with_costs(
            self._encoder(best.final),
            replace(findings, balanced=best.leak),
            *(part for own in (self._train, self._held) for part in (own, tried.outputs(own))),
            self._work,
        )
        _check(encoder, best.leak)
        return encoder

    def _candidates(
        self, first: Nonlinear, asked: Nonlinear | None
    ) -> Iterator[tuple[Nonlinear, int]]:
        """Each balance to try, with the most columns that a continuous one may have."""
        rank = self._closed.n_components
        yield first, rank
        if not asked and not first.discrete:
            yield Nonlinear(discrete=True), rank
        # Columns that say little of Y are whitened like the rest, and their fine detail leaks.
        while asked == Nonlinear() and self._most is None and rank > 1:
            rank = (rank + 1) // 2
            yield first, rank

    def _try(self, how: Nonlinear, rank: int) -> _Trial:
        """Where rows are few, the final balance has them all, and is probed on them too.

        That flatters it, but so many more rows can show the probe a leak that the few do not.
        """
        schema, work, held = self._schema, self._work, self._held
        tried = balance(self._train, schema, how, rank, work)
        leak = held.leak(tried.outputs(held))
        if len(self._train) >= _ENOUGH_ROWS:
            return _Trial(tried, tried, leak)
        final = balance(self._sample, schema, how, rank, work)
        if len(held) < _ENOUGH_TO_PROBE:
            on_all = self._sample.leak(final.outputs(self._sample))
            leak = on_all if on_all.shows else leak
        return _Trial(tried, final, leak)

    def _encoder(self, found: Balance) -> Encoder:
        projection, sample = self._fitted.projection.then(found.map), self._sample
        white, train = whitened(projection.map, self._data, self._schema, self._most, self._work)
        Z = found.outputs(sample) @ white.weights + white.offset
        coefficients = np.linalg.lstsq(np.c_[Z, np.ones(len(Z))], sample.target)[0]
        predictor, calibration = Affine(coefficients[:-1], coefficients[-1]), None
        if self._data.has_classes and found.means is not None:
            values = found.means @ white.weights + white.offset
            calibration = Calibration.fitted(band_logits(values, found.means))
        elif self._data.has_classes:
            rows = calibration_rows(sample.given, True, self._work)
            rows = replace(rows, inputs=Z[rows.inputs] @ predictor.weights)
            calibration = Calibration(rows, Affine.linear(predictor.weights))
        validation = None
        if white.width:
            identity, outputs = Affine.linear(np.eye(white.width)), read_rows(Z)
            on_host, data = self._work.on_host(), replace(sample.given, rows=outputs)
            validation = moments_of(identity, data, self._schema, on_host).scores(identity.weights)
        return replace(
            self._closed,
            eigenvalues=np.zeros(white.width),
            train=train,
            validation=validation,
            _projection=projection.then(white),
            _predictor=predictor,
            _calibration=calibration,
            _origin=self._fitted.origin,
            _adversary=found.adversary,
        )


def _with_costs(
    encoder: Encoder,
    findings: Findings,
    train: Sample,
    Z: Host,
    held: Sample,
    held_Z: Host,
    work: Workspace,
) -> Encoder:
    """`encoder` with its `findings`, and how well Y is predicted from Z and without protection.

    Both predictors are fitted on the `train` rows, and scored on the `held` ones.
    """
    units = encoder._schema.objective.units[: encoder._schema.target_width]
    mean, Y = train.target.mean(axis=0), held.target
    explained, accuracy = [], []
    for known, new in ((Z, held_Z), (train.of_target, held.of_target)):
        centre = known.mean(axis=0)
        weights = np.linalg.lstsq(known - centre, train.target - mean, rcond=1e-6)[0]
        errors = (Y - mean - (new - centre) @ weights) * units
        explained.append(max(0.0, 1 - np.sum(errors**2) / (np.sum(((Y - mean) * units) ** 2) or 1)))
        if train.given.has_classes:
            rows = calibration_rows(train.given, True, work)
            logits = fit_logits(replace(rows, inputs=known[rows.inputs]), weights)
            likeliest = logits.place(adapter_named("numpy"))(new).argmax(axis=1)
            accuracy.append(float(np.mean(likeliest == held.given.target.columns[0])))
    return replace(
        encoder,
        _findings=findings,
        _explained=tuple(map(float, explained)),
        _accuracy=tuple(accuracy) or None,
    )


def _check(encoder: Encoder, leak: Leak) -> None:
    """Refuse an encoder that is empty, and warn of one that leaks, or keeps next to nothing."""
    assert encoder._explained
    kept, unprotected = encoder._explained
    cost = f"Without protection, the same model explains {unprotected:.1%} of Y's variance. "
    advice = "Accept some leakage, with " + setting("max_leakage")
    if hasattr(encoder, "classes") and not encoder._schema.strata:
        advice += ", or hide S within the classes of Y, with " + EQUALIZED_ODDS
    if not encoder.n_components:
        raise EmptyEncoderError(
            "The encoder is empty (Z has no columns): all that X says about Y also reveals S. "
            + cost
            + advice
            + "."
        ).about(encoder)
    if leak.is_alarming:
        warn(
            f"Z is not safe: even after it was balanced, a probe finds {escaped(leak.attribute)} in"
            f" it with an AUC of {leak.auc:.2f} on held-out rows, where chance is 0.5. Give more"
            " rows, or fit with " + ANY + ", and check the result with " + command("audit") + "."
        )
    elif kept < COLLAPSED * (unprotected - 4 / leak.rows**0.5):
        warn(
            f"On held-out rows, this encoder explains only {kept:.1%} of Y's variance, as most of"
            " what X says about Y was given up to hide S. " + cost + advice + "."
        )
