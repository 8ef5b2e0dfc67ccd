"""Bundles, the ledger, and what follows from the ledger."""
