"""The certified encoder, whose Z takes a few values that every group fills alike.

Start at `build.py`. A regression's fitted values are calibrated (`expectations.py`) and balanced
between the groups (`score.py` or `cells.py`, by way of `balance.py`). They are then cut into bands
(`search.py`): sets of rows that share one value, or level, of Z. Rows that were held out from all
that (`holdout.py`) give a bound (`bound.py`) on what the band reveals of S.
"""
