"""From rows to features, and from features to second moments."""
