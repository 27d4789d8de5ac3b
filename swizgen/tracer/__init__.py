"""The shared accesses of a compiled kernel, found by running one block of it on the CPU."""
