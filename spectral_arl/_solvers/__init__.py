"""The ridge regression of the labels on the features: the only step that touches the data."""
