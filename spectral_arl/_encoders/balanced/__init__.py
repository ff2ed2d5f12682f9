"""Encoders whose Z is balanced between the groups of S, and probed on held-out rows."""
