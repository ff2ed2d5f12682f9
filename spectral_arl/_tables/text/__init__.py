"""What a text stands for: an amount, a time, a gap, or another spelling of a category."""
