"""The solver for large tables: each column's effect, a kernel on those, and effects of pairs."""
