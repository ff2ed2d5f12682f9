"""Canonical correlation analysis, from the same second moments as an encoder."""
