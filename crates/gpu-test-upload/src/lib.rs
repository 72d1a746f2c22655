//! Stores what a CI job made: in GitHub's artifacts and caches, at Codecov, at FlagCICD.
