"""Compiling, caching, loading, launching and timing. CuPy and NVRTC are loaded only when used."""
