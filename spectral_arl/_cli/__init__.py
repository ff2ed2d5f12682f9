"""The spectral-arl command."""
