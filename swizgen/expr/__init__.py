"""C's integer expressions: the tree, and its parser, evaluator and printers."""
