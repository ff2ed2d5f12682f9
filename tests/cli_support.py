"""A small table for the command line, and the model that it should give."""

import numpy as np
import pandas as pd
from support import make

import spectral_arl as sa

X, y, s = make(120, 3)
FRAME = pd.DataFrame(
    {
        "id": [f"p{i:03}" for i in range(120)],
        "height": np.round(1.7 + X[:, 0] / 10, 2),
        "city": np.array(["Lyon", "New York", "Zürich"])[(y + (X[:, 2] > 0)) % 3],
        "balance": np.round(3000 * X[:, 1], 2),
        "sex": np.where(s, "M", "F"),
        "grade": np.array(["high", "low", "mid"])[y],
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
FEATURES = FRAME[["height", "city", "balance"]]
FIT = ["--target", "grade", "--sensitive", "sex", "--kernel", "linear", "--ridge", "0.01"]
EXPECTED = sa.fit(FEATURES, FRAME.grade, FRAME.sex, kernel="linear", ridge=0.01, standardize=True)
