"""The public models. Each reads as its steps, in order."""
