"""Array functions for CuPy and PyTorch. docs/ops.md describes them."""

from swizgen.ops.compute import convolve2d, explain_matmul, matmul, sum
from swizgen.ops.functions import copy, permute, transpose

__all__ = ["convolve2d", "copy", "explain_matmul", "matmul", "permute", "sum", "transpose"]
