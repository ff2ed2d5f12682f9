"""`fit` and `frontier`, and the encoders that they return."""
