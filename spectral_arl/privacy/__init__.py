"""Differentially private CCA and encoders, across sites that cannot share their rows.

`simulate` compares protocols and values of epsilon in one process. A real round takes a `Site` at
each place, one `Manifest`, and `aggregate`. Either way the result is a `Release`.
"""

from ._budget import Budget
from ._exchange import aggregate
from ._guarantee import Guarantee
from ._manifest import Manifest
from ._release import Release
from ._schema import Schema
from ._simulate import simulate
from ._site import Site
from ._view import View

__all__ = [
    "Budget",
    "Guarantee",
    "Manifest",
    "Release",
    "Schema",
    "Site",
    "View",
    "aggregate",
    "simulate",
]
