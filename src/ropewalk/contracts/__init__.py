"""Every stored format, and the digests, atomic writes and locks that keep it whole."""
