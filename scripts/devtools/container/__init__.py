"""The parts of `scripts/check-container`, which imitates a container job of GitHub's runner."""
