"""Messy tables give the clean table's result, or a refusal that names the cause."""


import numpy as np
import pytest
from cli_support import FEATURES, FRAME
from support import close

import spectral_arl as sa

ROWS = np.arange(len(FRAME))


def fitted(features):
    return sa.fit(features, FRAME.grade, FRAME.sex, kernel="linear", ridge=0.01, standardize=True)


def test_an_empty_feature_is_refused_though_the_fit_marked_its_gaps_by_a_category(cli):
    features = FEATURES.assign(city=FEATURES.city.mask(ROWS % 15 == 0, "?"))
    model = fitted(features)
    with pytest.raises(ValueError, match="is empty in all 120 rows"):
        model.transform(features.assign(city=None))
    model.save("m.npz")
    features.assign(city=None).to_csv("t.csv", index=False)
    assert "city is empty in all 120" in cli("transform", "m.npz", "t.csv", "-o", "z.csv", code=2)
    marked = features[features.city == "?"]  # these rows do have a value: the model's own mark
    close(model.transform(marked), model.transform(features)[ROWS % 15 == 0], 1e-12)


def test_a_feature_that_the_fit_nearly_always_marked_as_missing_may_be_empty():
    features = FEATURES.assign(city=FEATURES.city.where(ROWS % 40 == 0, "?"))
    model, few = fitted(features), features[1:40]
    close(model.transform(few.assign(city=None)), model.transform(few), 0)
