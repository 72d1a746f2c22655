"""The code behind the commands in `scripts/`. It needs Python 3.10 or later and nothing else."""
