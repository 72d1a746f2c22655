"""Times gpu-test side by side with what people use in its place."""
