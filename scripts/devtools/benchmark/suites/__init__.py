"""Rows that run a pytest suite. Only these need the torch environment."""
