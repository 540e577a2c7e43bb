"""Algorithms on plain tensors, each in plain torch, Numba (CPU) and Triton (CUDA)."""
