"""A model under a map."""
