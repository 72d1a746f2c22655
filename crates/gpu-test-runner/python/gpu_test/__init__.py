"""The Python side of gpu-test. It needs only the standard library and pytest."""
