"""Reading and checking what users pass: rows, labels and weights."""
