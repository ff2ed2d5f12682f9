

def test_an_estimator_names_its_outputs_without_the_identifier_that_it_left_out():
    eraser = sa.sklearn.Eraser()
    with pytest.warns(UserWarning, match="was left out"):
        eraser.fit(FRAME[["id", "height", "balance"]], sensitive_features=s)
    assert eraser.get_feature_names_out().tolist() == ["height", "balance"]
