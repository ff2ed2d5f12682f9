"""What adversaries of several families recover from a representation."""
