"""This package reads CUDA source, to find every use of a shared array."""
