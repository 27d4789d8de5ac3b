"""Element types, GF(2) swizzles, layouts and their notations."""
