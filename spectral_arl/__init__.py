"""Encoders that keep a target and hide a sensitive attribute, in closed form.

`fit` learns an encoder, and `frontier` the encoders for every trade-off. `erase` removes an
attribute from the columns of X, and `cca` finds canonical correlations. `leakage`, `audit` and
`certify` measure what any representation reveals. `load` reads a saved model.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._audit.leakage import leakage
from ._audit.report import Audit
from ._audit.run import audit
from ._base.adversaries import Certified, Nonlinear
from ._base.model import load
from ._batches.moments import Moments
from ._cca.fit import cca
from ._cca.model import CCA
from ._core.errors import BackendFallbackWarning
from ._core.workspace import Backend
from ._data.criteria import EqualOpportunity
from ._data.labels import Classes, Crossed, Numeric
from ._encoders.certified.bound import certify
from ._encoders.certified.certificate import Certificate
from ._encoders.encoder import Encoder
from ._encoders.fit import fit, frontier
from ._encoders.frontier import Frontier
from ._erasers.erase import erase
from ._erasers.eraser import Eraser
from ._mapping.kernels import RBF, Laplacian, Polynomial
from ._solvers.settings import Effects, Exact, Nystrom, RandomFeatures

if TYPE_CHECKING:
    from . import plot as plot
    from . import privacy as privacy
    from . import sklearn as sklearn
else:

    def __getattr__(name: str) -> object:
        """Import a sub-package when it is first used, which keeps importing this one quick."""
        if name in ("plot", "privacy", "sklearn"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__version__ = "0.1.0"

__all__ = [
    "CCA",
    "RBF",
    "Audit",
    "Backend",
    "BackendFallbackWarning",
    "Certificate",
    "Certified",
    "Classes",
    "Crossed",
    "Effects",
    "Encoder",
    "EqualOpportunity",
    "Eraser",
    "Exact",
    "Frontier",
    "Laplacian",
    "Moments",
    "Nonlinear",
    "Numeric",
    "Nystrom",
    "Polynomial",
    "RandomFeatures",
    "audit",
    "cca",
    "certify",
    "erase",
    "fit",
    "frontier",
    "leakage",
    "load",
]
