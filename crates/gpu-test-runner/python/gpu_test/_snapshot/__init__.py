"""The snapshot: a process that imports slow libraries once, and then only forks workers."""
