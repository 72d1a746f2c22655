"""Copied into each generated project. Runs on Python 3.7, and shares no code with gpu-test."""
