"""Runs generated projects under plain pytest and under gpu-test, and compares the verdicts."""
