"""Check emitted code on a GPU, for `verify` and `bench`."""
