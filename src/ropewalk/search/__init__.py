"""Finding a map for one model and one length."""
