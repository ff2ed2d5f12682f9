"""Rows, labels, weights and splits, once they are read. Nothing here knows of text or files."""
