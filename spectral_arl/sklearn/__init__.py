"""scikit-learn estimators: thin layers over `fit`, `erase` and `cca`, and certified wrappers."""

from ._certified import CertifiedClassifier, CertifiedRegressor
from ._estimators import CCA, Eraser, SpectralARL, SpectralARLClassifier, SpectralARLRegressor

__all__ = [
    "CCA",
    "CertifiedClassifier",
    "CertifiedRegressor",
    "Eraser",
    "SpectralARL",
    "SpectralARLClassifier",
    "SpectralARLRegressor",
]
