"""Passes over the rows: second moments, column statistics, and both on a Dask cluster."""
