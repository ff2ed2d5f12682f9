"""Turn any fitted map into a layer of PyTorch or JAX."""

from dataclasses import replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host, RowFunction, adapter_named, layer_in

from .._core.errors import warn
from .kernels import LINEAR
from .maps import FourierFeatures, KernelFeatures, Map, placed_arrays
from .projection import Projection

_NOTICEABLE = 1e-3  # an error in outputs of variance 1


def layer(library: str, projection: Projection, name: str, **instead: Any) -> Any:
    """The map of `projection` as a layer of `library`, which is "torch" or "jax".

    Messages call the model `name`. A keyword in `instead` replaces that field of the layer's
    `RowFunction`, and the keyword `arrays` replaces the map's own arrays.
    """
    map, dtype = projection.map, projection.dtype
    arrays = instead.pop("arrays", None) or map.arrays()
    arrays = placed_arrays(adapter_named("numpy"), arrays, "float64", "float64")
    # Large terms cancel in a kernel's products. Without a kernel, float32 arrays lose no more than
    # the rounding of float32 rows has already.
    cancels = map.kernel != LINEAR or isinstance(map.steps[0], KernelFeatures)
    narrowest = dtype if cancels else "float32"
    function = RowFunction(
        map.apply, projection.layout.width, map.width, dtype, narrowest, cancels, name
    )
    made = layer_in(library, replace(function, **instead), arrays)
    if library == "jax" and narrowest > adapter_named("jax").default_float():
        _warn_of_rounding(map, projection.layout.width, name)
    return made


def _warn_of_rounding(map: Map, columns: int, name: str) -> None:
    """Warn if the map's outputs on typical rows are noticeably wrong in float32."""
    host = adapter_named("numpy")
    rows = _typical_rows(map.steps[0], columns)
    with host.context():
        exact, rounded = (map.place(host, t)(rows.astype(t)) for t in ("float64", "float32"))
    if not (error := np.abs(exact - rounded).max(initial=0)) < _NOTICEABLE:
        warn(
            f"This {name} needs float64, which JAX has off: in float32 its outputs are wrong by"
            f' about {error:.1g}. Call jax.config.update("jax_enable_x64", True) first, or fit with'
            " a larger ridge."
        )


def _typical_rows(features: Map, columns: int) -> Host:
    """Rows like those of the fit, from what a map stores: its landmarks, its centre, or zero."""
    match features:
        case KernelFeatures(landmarks=landmarks):
            return landmarks[:256]
        case FourierFeatures(scaled) if len(scaled.shift) == columns:
            return scaled.shift[None]
    return np.zeros((1, columns))
