"""This package proposes edits that remove conflicts, and measures and checks each one."""
