"""The one set of models that look for S, in audits and in an eraser's trial, and their scores."""
