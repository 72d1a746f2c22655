"""Reports from a pytest or unittest that a script or a launcher started."""
