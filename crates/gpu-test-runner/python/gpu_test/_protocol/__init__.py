"""The messages between a Python process and the supervisor. `src/protocol/` is the Rust side."""
