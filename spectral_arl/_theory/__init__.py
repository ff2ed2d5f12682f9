"""The paper's closed form, on small matrices: its eigenproblem, its scores and its budgets."""
