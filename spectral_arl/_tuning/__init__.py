"""Cross-validation, and the choice of the ridge, of gamma and of the number of landmarks."""
