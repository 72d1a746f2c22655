"""Checks, builds and tests gpu-test for other systems, by cross-compiling and emulation."""
