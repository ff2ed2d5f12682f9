"""The steps of `erase`, and the model that it returns."""
