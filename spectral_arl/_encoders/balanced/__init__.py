"""Encoders whose Z is balanced between the groups of S, and probed on held-out rows.

To balance Z is to give it the same distribution in every group. Start at `build.py`.
"""
