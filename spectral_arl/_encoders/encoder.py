"""The fitted encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.adversaries import ANY, Adversary, Certified, Nonlinear
from .._base.model import FittedOnX, Model, ModelOfX, Origin
from .._core.advice import Message, command, setting
from .._core.errors import InvalidValueError, escaped
from .._data.criteria import Criterion, LabelSchema
from .._files.archive import Node, Tree
from .._input.datasets import read_held_out_set
from .._mapping.kernels import Kernel
from .._mapping.maps import Affine, read_map
from .._mapping.projection import Projection
from .._moments.covariances import held_out_moments
from .._theory.spectral import Scores
from .balanced.report import ProbeReport
from .calibration import Calibration
from .certified.certificate import Certificate, DoubtfulCertificate
from .certified.later import certify_later
from .certified.maps import Levels

_AUDIT = command("audit")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Encoder(FittedOnX, ModelOfX):
    """A map from X to Z that keeps Y and hides S. Made by `fit`, `Frontier.encoder` and `load`.

    On the training rows Z has mean 0 and identity covariance.

    Attributes
    ----------
    lam : float
        The trade-off, as given or as found for a budget.
    eigenvalues : array of shape (n_components,)
        The eigenvalues of the paper's matrix B / n that belong to the columns of Z. All are 0 at
        lam = 1.
    train : Scores
        The errors and the leakage on the training rows.
    validation : Scores or None
        The errors and the leakage on training rows that were held out in turn. It is None if
        nothing was chosen by validation.
    certificate : Certificate or None
        With ``adversary="any"``, a bound on what anyone can learn of S, from held-out rows.
    """

    lam: float
    eigenvalues: Host
    train: Scores
    validation: Scores | None
    certificate: Certificate | None = None
    _projection: Projection
    _predictor: Affine  # by least squares, from Z to the columns of Y
    _schema: LabelSchema
    _origin: Origin
    _calibration: Calibration | None = None
    _adversary: Adversary = "linear"
    _findings: ProbeReport | None = None
    # The shares of Y's variance that Z, and the same model without protection, explain on held-out
    # rows. Only a fit that was probed or certified has them.
    _explained: tuple[float, ...] | None = None
    _accuracy: tuple[float, ...] | None = None  # of the same two, if Y is one attribute of classes
    _kind = "encoder"

    @property
    def n_components(self) -> int:
        """The number of columns of Z: at most the rank of Y."""
        return self._projection.width

    @property
    def weights(self) -> Host:
        """The matrix W in Z = (X - mean) W, of shape (features, n_components).

        It exists only for a linear kernel and a linear adversary.
        """
        if self.certificate or (self._findings and self._findings.balanced):
            raise AttributeError('weights exist only with adversary="linear". Use transform.')
        return self._projection.linear_weights("weights")

    @property
    def classes(self) -> Host:
        """The classes of Y, in the order of `predict_proba`, if it is one attribute of classes."""
        first, *others = self._schema.target
        if others or first.classes is None:
            raise AttributeError("classes exist only if Y is one attribute of classes.")
        return first.classes

    @property
    def criterion(self) -> Criterion:
        """The fairness criterion under which S is hidden."""
        return self._schema.criterion

    @property
    def adversary(self) -> Adversary:
        """The adversary that the fit used: "linear", or a `Nonlinear` or `Certified`."""
        return self._adversary

    @property
    def held_out_auc(self) -> float | None:
        """The AUC with which the fit's probe found S in Z on held-out rows, or None if none ran."""
        return self._findings.final.auc if self._findings else None

    def transform(self, X: Any) -> Any:
        """Encode rows. S is not needed.

        Parameters
        ----------
        X : shape (..., d)
            Rows with the columns of the fit, in any form that `fit` takes.

        Returns
        -------
        Z : array of shape (..., n_components)
            In the library, device and float type of X, and differentiable in PyTorch and JAX.
            Lists, data frames and sparse matrices give NumPy arrays. A certified Z, which takes a
            few values, has no gradient.
        """
        return self._projection.transform(X)

    def predict(self, X: Any) -> Host:
        """Predict Y from Z: the likeliest class if there are probabilities, or by least squares.

        Parameters
        ----------
        X : shape (..., d)
            Rows with the columns of the fit, in any form that `fit` takes.

        Returns
        -------
        Y : NumPy array of shape (...) or (..., attributes)
            With a column for each attribute, unless Y was one vector, or a dict of one. Class
            labels come back as they were given.
        """
        return self._decode(self._projection.on_host(X))

    def predict_proba(self, X: Any) -> Host:
        """The probability of each class of Y, given Z alone, as calibrated on held-out rows.

        Parameters
        ----------
        X : shape (..., d)
            Rows with the columns of the fit, in any form that `fit` takes.

        Returns
        -------
        NumPy array of shape (..., classes)
            In the order of `classes`. Each row adds up to 1.
        """
        self._require_probabilities()
        return self._probabilities(self._projection.on_host(X))

    def _require_probabilities(self) -> Calibration:
        """The calibration from Z to probabilities, or an error that says why there is none."""
        if self._calibration:
            return self._calibration
        if not hasattr(self, "classes"):
            raise InvalidValueError(
                "Probabilities need a Y that is one attribute of classes. Fit with such a Y, as"
                " "
                + setting("categorical", python="sa.Classes or sa.Crossed")
                + " makes it, or use "
                + setting("predict")
                + "."
            )
        raise InvalidValueError(
            "This encoder must be refitted for probabilities: they are calibrated on held-out rows,"
            " and it comes from an older release's file, from batches or from a private release."
            " Fit it again on the rows themselves."
        )

    def _probabilities(self, Z: Host) -> Host:
        """The calibrated probability of each class of Y, for each row of Z."""
        from scipy.special import softmax

        logits = self._require_probabilities().logits.place_on_host()
        rows = Z.reshape(int(np.prod(Z.shape[:-1])), Z.shape[-1]).astype("float64")
        count = len(self.classes)
        p = softmax(logits(rows), axis=1)
        # No fit on n rows can show that a class is far rarer than 1 / n. Smaller probabilities are
        # bent up to this floor, smoothly, so that they keep their order.
        floor = 1 / (count * max(self._origin.rows, 1000))
        p = np.where(p < 2 * floor, floor + p**2 / (4 * floor), p)
        return np.asarray(p / p.sum(axis=1, keepdims=True)).reshape(*Z.shape[:-1], count)

    def _scores(self, Z: Host) -> Host:
        """Predict each column of Y from Z: as a probability if possible, or by least squares."""
        if self._calibration:
            return self._probabilities(Z)
        return np.asarray(Z @ self._predictor.weights + self._predictor.offset)

    def _decode(self, Z: Host) -> Host:
        """Predict Y from Z, as labels and numbers in the form in which they were given."""
        columns = self._scores(Z)
        target = self._schema.target
        answers = []
        edges = np.cumsum([attribute.width for attribute in target])[:-1]
        for attribute, part in zip(target, np.split(columns, edges, axis=-1), strict=True):
            classes = attribute.classes
            answers.append(part[..., 0] if classes is None else classes[part.argmax(axis=-1)])
        if self._schema.flat_target:
            return np.asarray(answers[0])
        mixed = len({answer.dtype.kind for answer in answers}) > 1
        return np.stack([np.asarray(a, dtype=object if mixed else None) for a in answers], axis=-1)

    def evaluate(self, X: Any, Y: Any, S: Any, *, sample_weight: Any = None) -> Scores:
        """Score the encoder on other rows, in the units of `train`.

        Both predictors are fitted afresh to these rows, so on n rows even pure noise shows a
        leakage near (sqrt(n_components) + sqrt(columns of S))^2 / n.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit.
        Y, S : shape (n,) or (n, attributes), or a dict of columns
            Their labels, which are read as they were in the fit.
        sample_weight : shape (n,), optional
            The weight of each row.

        Returns
        -------
        Scores
            The floats `target_mse`, `adversary_mse` and `leakage`.
        """
        data, schema = read_held_out_set(
            X, Y, S, sample_weight, self._projection.layout, self._schema
        )
        moments = held_out_moments(self._projection, data, schema.objective)
        return moments.scores(np.eye(self.n_components))

    def certify(self, X: Any, S: Any, *, groups: Any = None, Y: Any = None) -> Certificate:
        """Certify this encoder again, on rows that played no part in its fit.

        A number in S is cut into the fit's own bins. The encoder must have been fitted with
        ``adversary="any"``. The fit's own rows are refused, and copies of a row count once.

        Parameters
        ----------
        X : shape (n, d)
            Rows with the columns of the fit, such as those of a later month.
        S : shape (n,) or (n, attributes), or a dict of columns
            It is read as it was in the fit.
        groups : shape (n,), optional
            As in `fit`.
        Y : shape (n,), optional
            Needed, and used, only under equalized odds and equal opportunity.

        Returns
        -------
        Certificate
            At the fit's confidence. Its `shares` and `fit_shares` show how the bands have moved.
        """
        if not self.certificate:
            raise InvalidValueError(
                "This encoder was fitted with no certificate. Fit with "
                + ANY
                + ", or run "
                + command("audit")
                + "."
            )
        return certify_later(self, X, (X, Y, S, groups))

    def _has_small_folds(self) -> bool:
        """Whether pure noise would show a leakage of over a tenth, on a fifth of the rows."""
        columns = sum(self._schema.widths) - self._schema.target_width
        return bool((self.n_components**0.5 + columns**0.5) ** 2 > 0.1 * self._origin.rows / 5)

    def __repr__(self) -> str:
        lines = [
            f"Encoder(n_components={self.n_components}, lam={self.lam:.6g},"
            f" {self._origin.describe(self.kernel, self.solver)})",
            f"  on {self._origin.where}: {self.train}",
        ]
        if self.validation:
            lines.append(f"  on validation rows: {self.validation}")
            if self._has_small_folds():
                lines.append("  The folds are so small that these are pessimistic: use evaluate.")
        if self.criterion != "demographic_parity":
            lines.append(f"  S is scored within classes of Y: criterion={self.criterion!r}")
        projection = self._projection
        footnotes = self._origin.footnotes(projection, stored_rows=projection.map.stored_rows)
        return Message("\n").join([*lines, *self._protection()]) + footnotes

    def _protection(self) -> Iterator[str]:
        """The lines of the repr that say from whom S is hidden."""
        if self._findings:
            yield from ("  " + line for line in self._findings.lines(self._how_balanced()))
            yield from ("  " + line for line in self._costs("On held-out rows, Z"))
            yield from ("  " + line for line in self._findings.cause_of_cost())
        elif self.certificate:
            yield from ("  " + line for line in self._costs("There it"))
            yield from (f"  {line}" for line in repr(self.certificate).splitlines())
        else:
            yield "  Leakage bounds a linear adversary, on those rows only."
            if self._adversary == "linear":
                yield (
                    "  A nonlinear one may recover much more: run "
                    + _AUDIT
                    + ", or fit with "
                    + ANY
                    + "."
                )
            else:
                yield f"  Refined with {self.adversary!r}, with no proof. Run " + _AUDIT + "."

    def _how_balanced(self) -> str:
        """The clause of the repr that says whether bands or a flow balanced Z."""
        last = self._projection.map.steps[-1]
        if isinstance(last, Levels):
            return f"Z was cut into {len(np.unique(last.values, axis=0))} balanced bands"
        return "Z was balanced by a flow"

    def _costs(self, subject: str) -> Iterator[str]:
        """The repr's lines on what protection cost, the first of which opens with `subject`."""
        if self._explained:
            kept, unprotected = self._explained
            yield f"{subject} explains {kept:.1%} of Y's variance ({unprotected:.1%} unprotected)."
        if self._accuracy:
            yield "Its accuracy there is {:.1%} ({:.1%} unprotected).".format(*self._accuracy)

    def _write(self) -> Tree:
        return {
            "projection": self._projection.write(),
            "labels": self._schema.write(),
            "lam": self.lam,
            "eigenvalues": self.eigenvalues,
            "train": asdict(self.train),
            "validation": self.validation and asdict(self.validation),
            "coefficients": self._predictor.weights,
            "target_mean": self._predictor.offset,
            "adversary": None if isinstance(self._adversary, str) else asdict(self._adversary),
            "certificate": self.certificate and asdict(self.certificate),
            "caveat": getattr(self.certificate, "caveat", None),
            "findings": self._findings and asdict(self._findings),
            "explained": self._explained,
            "accuracy": self._accuracy,
            "logits": self._calibration and self._calibration.logits.write(),
        }

    @classmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> Model:
        projection = Projection.read(node.node("projection"), kernels[0])
        schema = LabelSchema.read(node.node("labels"))
        r, p = projection.width, schema.target_width
        certificate = node.optional("certificate", Certificate._read)
        explained, accuracy = (_read_pair(node, key) for key in ("explained", "accuracy"))
        if certificate and node.has("caveat"):
            caveat = escaped(node.get("caveat", str))
            certificate = DoubtfulCertificate(**vars(certificate), caveat=caveat)
        kind = Certified if certificate else Nonlinear
        logits = read_map(node.node("logits"), r, None) if node.has("logits") else None
        if logits and logits.width != p:
            raise InvalidValueError("the logits do not match the classes")
        return cls(
            lam=node.get("lam", float),
            eigenvalues=node.array("eigenvalues", r),
            train=_read_scores(node.node("train")),
            validation=node.optional("validation", _read_scores),
            _projection=projection,
            _predictor=Affine(node.array("coefficients", r, p), node.array("target_mean", p)),
            _schema=schema,
            _origin=origin,
            certificate=certificate,
            _findings=node.optional("findings", ProbeReport.read),
            _explained=explained,
            _accuracy=accuracy,
            _calibration=Calibration.fitted(logits) if logits else None,
            _adversary=kind(**node.get("adversary", dict)) if node.has("adversary") else "linear",
        )


def _read_scores(node: Node) -> Scores:
    return Scores(*(node.get(key, float) for key in ("target_mse", "adversary_mse", "leakage")))


def _read_pair(node: Node, key: str) -> tuple[float, ...] | None:
    """A saved pair of a figure with and without protection, or None if there is none."""
    pair = node.items(key, float) if node.has(key) else None
    if pair is not None and len(pair) != 2:
        raise InvalidValueError(f"{key} does not hold two numbers")
    return pair
