"""What every Numba kernel stands on: SIMD tiles, raw pointers, compilation and threads."""
