"""What every layer uses: errors, checks of settings, numerical thresholds, device and memory."""
