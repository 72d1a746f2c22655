"""Runs a test on several ranks. `boot.py`, `server.py` and `rank.py` are the other processes."""
