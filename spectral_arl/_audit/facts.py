"""What a report says of the model that made Z."""

from dataclasses import dataclass
from typing import Any

from .._base.model import ModelOfX
from .._encoders.certified.certificate import Certificate, DoubtfulCertificate
from .._encoders.encoder import Encoder
from .._files.archive import archive_digest

_NESTED = (
    "It can be false if an earlier step, or a search, learned from the held-out rows. Put such"
    " steps inside the certified estimator, or certify on fresh rows."
)


@dataclass(frozen=True)
class ModelFacts:
    """What the page shows of the audited model.

    `settings` is its repr. Each of the `fingerprints` is a description and a digest. Each of the
    `costs` is a measure, its value, and its value without protection.
    """

    settings: str = ""
    features: tuple[str, ...] = ()
    fingerprints: tuple[tuple[str, str], ...] = ()
    certificate: Any = None
    costs: tuple[tuple[str, float, float], ...] = ()

    @classmethod
    def of(cls, model: Any) -> "ModelFacts":
        """Gather the facts of `model`, which may be anything, or None.

        A search or a pipeline is followed to its last step, and one of our estimators to the model
        that it holds.
        """
        if model is None:
            return cls()
        last = getattr(model, "best_estimator_", model)
        if hasattr(last, "steps"):
            last = last.steps[-1][1]
        inner = getattr(last, "_model", last)
        costs = []
        if isinstance(inner, Encoder):
            measures = {"Accuracy": inner._accuracy, "Variance of Y explained": inner._explained}
            costs = [(name, pair[0], pair[1]) for name, pair in measures.items() if pair]
        features = getattr(last, "_feature_names", getattr(model, "feature_names_in_", []))
        prints = []
        if isinstance(inner, ModelOfX):
            layout = inner._projection.layout
            wraps = hasattr(last, "estimator_")
            part = "map from the estimators' scores to the bands" if wraps else "saved model"
            prints = [(f"SHA-256 of the {part}", archive_digest(*inner._archive()))]
            if rows := inner._origin.fingerprint:
                prints.append((f"digest of its {rows.rows:,} training rows", rows.digest))
            if not wraps:
                features = [f.name for f in layout.fields] if layout.fields else layout.names
        certificate = getattr(inner, "certificate", None)
        if last is not model and type(certificate) is Certificate:
            certificate = DoubtfulCertificate(**vars(certificate), caveat=_NESTED)
        return cls(repr(model), tuple(map(str, features)), tuple(prints), certificate, tuple(costs))
