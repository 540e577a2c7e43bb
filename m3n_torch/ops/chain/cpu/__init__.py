"""The chain ops as Numba kernels. :mod:`m3n_torch.ops.chain.plain` says what they compute."""

from m3n_torch.ops.chain.cpu.launch import (
    best_labelings,
    best_path,
    best_per_error_count,
    path_gradient,
    path_score,
    sweep,
    sweep_gradient,
    walk_back,
)
from m3n_torch.ops.chain.cpu.summed import summed_backward, summed_forward

__all__ = [
    "best_labelings",
    "best_path",
    "best_per_error_count",
    "path_gradient",
    "path_score",
    "summed_backward",
    "summed_forward",
    "sweep",
    "sweep_gradient",
    "walk_back",
]
