"""Second moments that grow batch by batch."""
