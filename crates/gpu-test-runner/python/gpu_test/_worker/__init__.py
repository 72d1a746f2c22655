"""A worker: the user's pytest, taking its tests from the supervisor."""
