"""Element types, index expressions, GF(2) swizzles, layouts and their notations."""
