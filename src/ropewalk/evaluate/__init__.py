"""Measuring a model, and judging the measurements."""
