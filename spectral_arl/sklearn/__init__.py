"""scikit-learn estimators: thin layers over `fit`, `erase` and `cca`."""

from ._estimators import CCA, Eraser, SpectralARL

__all__ = ["CCA", "Eraser", "SpectralARL"]
