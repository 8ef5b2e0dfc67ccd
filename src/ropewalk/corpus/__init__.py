"""Text: reading, splitting and storing it, and planting synthetic items in it."""
