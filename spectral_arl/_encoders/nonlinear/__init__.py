"""Refinement of the spectral encoder against nonlinear adversaries."""
