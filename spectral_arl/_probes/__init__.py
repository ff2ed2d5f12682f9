"""The probes: models that are trained to find S in Z, in audits and in an eraser's trial."""
