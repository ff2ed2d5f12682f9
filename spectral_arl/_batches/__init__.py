"""Fitting from batches of rows."""
