"""Plan a copy from one strided array to another: any copy, transpose or permutation.

`problem` merges axes, and `designs` picks a kernel. The kernels are in `templates/cuda/strided/`.
"""
