"""From one regression to every trade-off between keeping Y and hiding S. All on the host."""
