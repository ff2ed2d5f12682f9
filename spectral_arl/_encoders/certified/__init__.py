"""An encoder with a few levels that every group fills alike, and its certificate."""
