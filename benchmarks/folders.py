"""Where the public data sets are. This module needs nothing but Python."""

import os
from pathlib import Path

FOLDER = Path(os.environ.get("SPECTRAL_ARL_DATA", Path(__file__).parents[2] / "shared" / "data"))
FASHION = Path(os.environ.get("SPECTRAL_ARL_FASHION", "/usr/share/datasets/fashion-mnist"))
FASHION_FILES = [
    FASHION / f"{part}-{kind}-ubyte.gz"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]
