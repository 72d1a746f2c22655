"""The code behind the commands in `scripts/`. It needs Python 3.9 or later and nothing else."""
