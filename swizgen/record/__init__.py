"""`swizgen record`: the shared accesses of every kernel that a running program launches."""
