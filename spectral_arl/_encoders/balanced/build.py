"""The default encoder: the closed form if S does not show in it, and otherwise a balanced Z.

    closed form -> does S show in its out-of-fold Z? -> no: it is returned unchanged
                                                     -> yes: a flow, or bands, probed in turn

A flow suits two classes or one number. Other targets get bands, as does a flow that leaves a leak.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spectral_arl_backends import Host

from ..._base.adversaries import ANY, LINEAR_ADVERSARY, NONLINEAR, Nonlinear
from ..._base.logistic import calibration_rows, fit_logits
from ..._core.advice import command, setting
from ..._core.errors import EmptyEncoderError, InvalidValueError, escaped, warn
from ..._core.workspace import Workspace
from ..._data.dataset import Dataset
from ..._data.split import FOLDS, MIN_ROWS_TO_HOLD_OUT, MIN_UNITS
from ..._data.values import listing
from ..._input.matrices import read_rows
from ..._mapping.maps import Affine
from ..._solvers.base import RidgeRegression
from ..._solvers.plan import Task
from ..._tuning.validation import CrossValidation, choose_ridge
from ..calibration import Calibration
from ..certified.build import BY_LUCK, COLLAPSED, band_logits, moments_of, whitened
from ..encoder import Encoder
from ..frontier import Frontier, TradeOff, frontier_of
from ..groups import tiny_groups, with_combinations, with_groups, without_tiny_groups
from ..out_of_fold import OutOfFold
from ..problem import Problem, TunedProblem
from .mechanisms import Balance, balance
from .probe import Leak
from .report import EQUALIZED_ODDS, ProbeReport
from .sample import BalanceSample, as_deployed, kinds_of_rows, most_rows, rows_to_predict

_ROWS_FOR_A_CLASS = 30  # of Y, below which bands destroy the task
_ENOUGH_ROWS = 14_000  # in a trial balance, which is then not fitted again with its held-out rows
_ENOUGH_TO_PROBE = 3000
_GOOD_ENOUGH = 0.54  # an AUC, above which the next balance is tried
_CLEAR_GAIN = 0.02  # of AUC, for which a later trial is preferred


@dataclass(frozen=True)
class _ClosedForm:
    """The paper's `encoder`, with the `frontier` that it lies on.

    `fitted` has its regression's out-of-fold values, and `Y` the encoder's own centred predictions
    of the same rows. Both are None if no fold could be left out.
    """

    frontier: Frontier
    encoder: Encoder
    fitted: OutOfFold | None = None
    Y: Host | None = None


@dataclass(frozen=True)
class _ProbedClosedForm:
    """What the probe found in the closed form, on a `sample` of the `fitted` rows.

    `Y` has the closed form's predictions for that sample. `kinds` is as in `kinds_of_rows`.
    """

    fitted: OutOfFold
    kinds: Host
    sample: BalanceSample
    Y: Host
    findings: ProbeReport


@dataclass(frozen=True)
class _Trial:
    """A balance that was `tried` without the held-out rows, and the `leak` that it leaves.

    `final` is the balance to use, which has the same settings, and may have had all the rows.
    """

    tried: Balance
    final: Balance
    leak: Leak


def fit_balanced(problem: Problem, wanted: TradeOff, asked: Nonlinear | None) -> Encoder:
    """Fit the encoder for adversary="auto", or for the nonlinear adversary that was `asked` for."""
    data, work = problem.task.data, problem.task.work
    usual = Nonlinear(discrete=not data.target.is_ordered)
    first = asked or usual
    too_few = _why_too_few(data, first)
    if too_few and asked:
        raise InvalidValueError(
            NONLINEAR + f" {too_few}. Give more, or use " + LINEAR_ADVERSARY + "."
        )
    problem = replace(problem, task=replace(problem.task, validate=True))
    problem.solver()
    groups = with_groups(data, problem.schema.criterion)
    most = most_rows(groups, work)
    tuned = problem.tuned()
    closed = tuned.run(partial(_closed_form, tuned, wanted, most))
    tuned = replace(tuned, ready=None)  # the probe and the balance need its memory
    with work.ops.job():
        probed = _probe_closed_form(closed, problem)
        if probed is None:
            too_few = too_few or "needs Y and S to vary in every fold"
            if asked:
                raise InvalidValueError(NONLINEAR + f" {too_few}. Give more rows of each.")
            closed.frontier._warn_of_held_out_rows(closed.encoder)
            _warn_of_few_rows(None, too_few)
            return closed.encoder
        sample = probed.sample
        findings = replace(probed.findings, too_few_rows=bool(too_few))
        if too_few or not (asked or findings.closed.shows):
            closed.frontier._warn_of_held_out_rows(closed.encoder)
            if too_few:
                _warn_of_few_rows(findings.closed, too_few)
            return _with_costs(closed.encoder, findings, sample, probed.Y, work)
        fitted = probed.fitted
        criterion = problem.schema.criterion
        groups = with_combinations(groups, fitted.rows, fitted.of_target, criterion)
        if groups is not data:
            fitted = fitted.relabelled(groups, tuned)
            # Tiny groups are named apart, and must not mask the others in the choice of a balance.
            task = replace(problem.task, data=without_tiny_groups(data, criterion))
            sample = BalanceSample.of(fitted, probed.kinds, task, sample.objective, sample.seed)
        findings = replace(findings, left_out=tiny_groups(data.sensitive, groups.sensitive))
        balancing = _Balancing(closed.encoder, fitted, sample, problem.task, wanted.n_components)
        encoder = balancing.run(findings, first, asked)
    if asked and (too_few := _why_too_few(data, usual)):
        warn(
            f"Z is not safe: to find and balance S among so many classes of Y, the fit {too_few}."
            " An adversary with more rows can find what it missed. Give more rows."
        )
    return encoder


def _probe_closed_form(closed: _ClosedForm, problem: Problem) -> _ProbedClosedForm | None:
    """Probe the closed form's out-of-fold Z, or give None if Y or S is constant on those rows."""
    fitted, encoder, task = closed.fitted, closed.encoder, problem.task
    if fitted is None or closed.Y is None:
        return None
    kinds = kinds_of_rows(fitted, task.work)
    sample = BalanceSample.of(fitted, kinds, task, encoder._schema.objective, problem.settings.seed)
    if not sample.varies:
        return None
    # Each fold's encoder has its own axes. These are the ones that their predictions share.
    axes = np.linalg.eigh(np.atleast_2d(np.cov(closed.Y.T)))[1][:, ::-1][:, : encoder.n_components]
    Z = closed.Y @ axes
    final = encoder._projection.times(encoder._predictor.weights @ axes).map
    leak = sample.leak(as_deployed(Z, final, kinds, fitted, task.work)[sample.at])
    findings = ProbeReport(leak, in_target=sample.leak_in_target())
    return _ProbedClosedForm(
        fitted, kinds, sample, closed.Y[sample.at] + sample.target.mean(axis=0), findings
    )


def _why_too_few(data: Dataset, how: Nonlinear) -> str:
    """Why `data` has too few rows or units for the balance `how`, or "" if it has enough."""
    rows, units = round(data.effective_rows), data.unit_count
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
    """Solve for the paper's encoder, and predict up to `most` rows out of fold."""
    schema, seed = tuned.problem.schema, tuned.problem.settings.seed
    ridge, folds = choose_ridge(regression, schema, ridge, hides=True)
    whole = regression.solve(ridge)
    frontier = frontier_of(regression, whole, folds, schema, ridge, tuned.origin)
    encoder = frontier._nonempty_encoder(wanted)
    if folds.regression is not regression:  # the search's own, which a given ridge would not have
        folds = CrossValidation(regression, schema, hides=True)
    rows = rows_to_predict(regression, most, seed)
    if not len(rows):
        return _ClosedForm(frontier, encoder)
    values, Y = folds.predictions_with_encoder(ridge, rows, encoder.n_components)
    fitted = OutOfFold.of(regression, whole, rows, values, encoder._origin)
    return _ClosedForm(frontier, encoder, fitted, Y)


def _warn_of_few_rows(leak: Leak | None, reason: str) -> None:
    """Warn that the closed form was returned unbalanced, for this `reason`.

    So few rows hide a leak from the probe too, so a low AUC is no comfort.
    """
    found = "The rows are too few even to look for it."
    if leak and leak.chance < 1:
        found = (
            f"On held-out rows a probe finds {escaped(leak.attribute)} in Z with an AUC of"
            f" {leak.auc:.2f}, where luck gives up to {leak.chance:.2f}, and an adversary with more"
            " rows can find more."
        )
    warn(
        f"Z is not safe: it is the closed form, which can show S to any model but a linear one, as"
        f" a balance {reason}. {found} Give more or, to accept that, pass " + LINEAR_ADVERSARY + "."
    )


class _Balancing:
    """The search for a balance of the regression's fitted values, to replace the `closed` Z.

    The new Z has at `most` so many columns, if that is given.
    """

    def __init__(
        self,
        closed: Encoder,
        fitted: OutOfFold,
        sample: BalanceSample,
        task: Task,
        most: int | None,
    ) -> None:
        self._closed = closed
        self._fitted = fitted
        self._sample = sample
        self._most = most
        self._data = task.data
        self._work = task.work
        self._schema = closed._schema
        self._train, self._held = sample.split()

    def run(self, findings: ProbeReport, first: Nonlinear, asked: Nonlinear | None) -> Encoder:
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
        train, held = self._train, self._held
        Z, held_Z = (best.tried.outputs(own.values) for own in (train, held))
        encoder = self._encoder(best.final)
        findings = replace(findings, balanced=best.leak)
        weights = np.linalg.lstsq(np.c_[Z, np.ones(len(Z))], train.target, rcond=1e-6)[0]
        predicted = held_Z @ weights[:-1] + weights[-1]
        encoder = _with_costs(encoder, findings, held, predicted, self._work)
        _check_result(encoder, best.leak)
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
        """Fit one balance without the held-out rows, and probe it on them.

        Where rows are few, the final balance has them all, and is probed on them too. That flatters
        it, but so many more rows can show the probe a leak that the few do not.
        """
        schema, work, held = self._schema, self._work, self._held
        tried = balance(self._train, schema, how, rank, work)
        leak = held.leak(tried.outputs(held.deployed))
        if len(self._train) >= _ENOUGH_ROWS:
            return _Trial(tried, tried, leak)
        final = balance(self._sample, schema, how, rank, work)
        if len(held) < _ENOUGH_TO_PROBE:
            on_all = self._sample.leak(final.outputs(self._sample.deployed))
            if on_all.shows:
                leak = on_all
        return _Trial(tried, final, leak)

    def _encoder(self, found: Balance) -> Encoder:
        """The encoder whose Z is the balance `found`, whitened, with its predictor of Y."""
        sample = self._sample
        projection = self._fitted.projection.then(found.map)
        white, train = whitened(projection.map, self._data, self._schema, self._most, self._work)
        Z = found.outputs(sample.values) @ white.weights + white.offset
        coefficients = np.linalg.lstsq(np.c_[Z, np.ones(len(Z))], sample.target)[0]
        predictor = Affine(coefficients[:-1], coefficients[-1])
        calibration = None
        if self._data.has_classes and found.means is not None:
            values = found.means @ white.weights + white.offset
            calibration = Calibration.fitted(band_logits(values, found.means))
        elif self._data.has_classes:
            rows = calibration_rows(sample.given, True, self._work)
            rows = replace(rows, inputs=Z[rows.inputs] @ predictor.weights)
            calibration = Calibration(rows, Affine.linear(predictor.weights))
        validation = None
        if white.width:
            identity = Affine.linear(np.eye(white.width))
            data = replace(sample.given, rows=read_rows(Z))
            moments = moments_of(identity, data, self._schema, self._work.on_host())
            validation = moments.scores(identity.weights)
            validation = replace(validation, target_mse=_error_out_of_fold(Z, sample))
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


def _error_out_of_fold(Z: Host, sample: BalanceSample) -> float:
    """The error of least squares from Z to Y, with each fold predicted from the others."""
    inputs = np.c_[Z, np.ones(len(Z))]
    folds = sample.given.fold_numbers(FOLDS)
    errors = sample.target  # Y, from which each fold's predictions are subtracted in turn
    gram, sums = inputs.T @ inputs, inputs.T @ errors
    for k in range(FOLDS):
        own, Y = inputs[folds == k], errors[folds == k]
        errors[folds == k] -= own @ np.linalg.lstsq(gram - own.T @ own, sums - own.T @ Y)[0]
    return float(np.mean(errors**2, axis=0) @ sample.objective.units[: errors.shape[1]] ** 2)


def _with_costs(
    encoder: Encoder, findings: ProbeReport, held: BalanceSample, predicted: Host, work: Workspace
) -> Encoder:
    """Add to `encoder` its `findings`, and how well Y is predicted with and without protection.

    `predicted` is Y on the `held` rows, from a Z and a predictor that were fitted without them.
    """
    units = encoder._schema.objective.units[: encoder._schema.target_width]
    Y = held.target
    both = predicted, held.of_target
    total = float(Y.var(axis=0) @ units**2) or 1
    errors = [float(np.mean((Y - own) ** 2, axis=0) @ units**2) for own in both]
    explained = tuple(max(0.0, 1 - error / total) for error in errors)
    accuracy = None
    if held.given.has_classes:
        accuracy = tuple(_accuracy(held, own, work) for own in both)
    return replace(encoder, _findings=findings, _explained=explained, _accuracy=accuracy)


def _accuracy(held: BalanceSample, predicted: Host, work: Workspace) -> float:
    """The accuracy of the likeliest class, with each half of the rows calibrated on the other."""
    classes = held.given.target.columns[0]
    right = 0
    halves = held.given.fold_numbers(2)
    for k in (0, 1):
        rows = calibration_rows(held.given, halves != k, work)
        logits = fit_logits(replace(rows, inputs=predicted[rows.inputs]), np.eye(rows.count))
        likeliest = logits.place_on_host()(predicted[halves == k]).argmax(axis=1)
        right += int(np.count_nonzero(likeliest == classes[halves == k]))
    return right / len(held)


def _check_result(encoder: Encoder, leak: Leak) -> None:
    """Refuse an encoder that is empty, and warn of one that leaks, or keeps next to nothing."""
    assert encoder._explained and encoder._findings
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
    if left_out := encoder._findings.left_out:
        warn(
            f"Z is not balanced for {listing(left_out)}: so few rows cannot show how, and their"
            " members may be told from the rest. Give more rows of them, or merge small groups."
        )
    if unprotected < BY_LUCK / leak.rows:
        warn(
            "On held-out rows, this encoder predicts Y no better than a constant, even without"
            " protection. X may say nothing about Y, the rows of X and Y may be in different"
            " orders, or the rows may be too few. Check those, the columns' scales and the kernel."
        )
    elif kept < COLLAPSED * unprotected and unprotected > 5 * BY_LUCK / leak.rows:
        warn(
            f"On held-out rows, this encoder explains only {kept:.1%} of Y's variance, as most of"
            " what X says about Y was given up to hide S. " + cost + advice + "."
        )
