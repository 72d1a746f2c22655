"""Rows whose peer is git."""
