"""The chain ops as Triton kernels. ``docs/gpu.md`` says how they work and how they are checked."""

from m3n_torch.ops.chain.cuda.backward import sweep_gradient
from m3n_torch.ops.chain.cuda.counts import path_gradient
from m3n_torch.ops.chain.cuda.error_counts import best_per_error_count
from m3n_torch.ops.chain.cuda.sums import path_score
from m3n_torch.ops.chain.cuda.sweeps import best_path, sweep
from m3n_torch.ops.chain.cuda.walks import walk_back

__all__ = [
    "best_path",
    "best_per_error_count",
    "path_gradient",
    "path_score",
    "sweep",
    "sweep_gradient",
    "walk_back",
]
