"""Encoders that keep a target and hide a sensitive attribute, in closed form."""

from ._audit.report import Audit
from ._audit.run import audit
from ._backend import Backend
from ._cca import CCA, cca
from ._encoder import Encoder
from ._erase import Eraser, erase
from ._errors import BackendFallbackWarning
from ._features.kernels import RBF, Laplacian, Polynomial
from ._files.models import load
from ._fit import fit, frontier
from ._frontier import Frontier
from ._input.attributes import Classes, Numeric
from ._input.criteria import EqualOpportunity
from ._moments import Moments
from ._nonlinear.settings import Nonlinear
from ._solvers.settings import Exact, Nystrom, RandomFeatures

__version__ = "0.1.0"

__all__ = [
    "CCA",
    "RBF",
    "Audit",
    "Backend",
    "BackendFallbackWarning",
    "Classes",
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
    "erase",
    "fit",
    "frontier",
    "load",
]
