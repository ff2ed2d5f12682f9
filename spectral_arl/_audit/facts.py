"""What a report says of the model that made Z."""

from dataclasses import dataclass
from typing import Any

from .._base.model import ModelOfX
from .._encoders.encoder import Encoder
from .._files.archive import archive_digest


@dataclass(frozen=True)
class ModelFacts:
    """Each of `costs` is a measure, its value, and its value without protection."""

    settings: str = ""
    features: tuple[str, ...] = ()
    fingerprints: tuple[tuple[str, str], ...] = ()
    certificate: Any = None
    costs: tuple[tuple[str, float, float], ...] = ()

    @classmethod
    def of(cls, model: Any) -> "ModelFacts":
        """`model` may be anything. One of our estimators stands for the model that it holds."""
        if model is None:
            return cls()
        inner = getattr(model, "_model", model)
        costs = []
        if isinstance(inner, Encoder):
            measures = {"Accuracy": inner._accuracy, "Variance of Y explained": inner._explained}
            costs = [(name, pair[0], pair[1]) for name, pair in measures.items() if pair]
        if isinstance(inner, ModelOfX) and not hasattr(model, "_digest"):
            layout = inner._projection.layout
            features = [field.name for field in layout.fields] if layout.fields else layout.names
            prints = [("SHA-256 of the saved model", archive_digest(*inner._archive()))]
            if rows := inner._origin.fingerprint:
                prints.append((f"digest of its {rows.rows:,} training rows", rows.digest))
        else:
            features = getattr(model, "_feature_names", getattr(model, "feature_names_in_", []))
            prints = (
                [("joblib.hash of the model", model._digest)] if hasattr(model, "_digest") else []
            )
        certificate = getattr(inner, "certificate", None)
        return cls(repr(model), tuple(map(str, features)), tuple(prints), certificate, tuple(costs))
