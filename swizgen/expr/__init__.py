"""C's integer expressions: a tree, its parser, its value, and its text."""
