"""scikit-learn estimators: thin layers over `fit`, `erase` and `cca`."""

from ._estimators import CCA, Eraser, SpectralARL, SpectralARLClassifier, SpectralARLRegressor

__all__ = ["CCA", "Eraser", "SpectralARL", "SpectralARLClassifier", "SpectralARLRegressor"]
