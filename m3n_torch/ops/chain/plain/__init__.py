"""The chain ops in plain torch: for devices without kernels, for export, and as the reference."""

from m3n_torch.ops.chain.plain.error_counts import best_per_error_count
from m3n_torch.ops.chain.plain.paths import path_gradient, path_score
from m3n_torch.ops.chain.plain.sweeps import best_path, sweep, sweep_gradient, walk_back

__all__ = [
    "best_path",
    "best_per_error_count",
    "path_gradient",
    "path_score",
    "sweep",
    "sweep_gradient",
    "walk_back",
]
