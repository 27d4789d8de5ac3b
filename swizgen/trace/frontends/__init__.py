"""The front ends turn what `trace` is given into kernels. Only `triton_*` import Triton."""
