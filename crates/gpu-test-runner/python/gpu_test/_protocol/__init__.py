"""The messages between a Python process and the supervisor, which is the Rust side of this crate.

`src/protocol/` has the supervisor's types for them.
"""
