"""Runs a test on several ranks.

`boot.py`, `server.py`, `group_keeper.py` and `rank.py` run outside pytest's process.
"""
