"""Everything about a kernel's launch that the shapes decide, worked out once per shape."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from m3n_torch.ops.chain.cpu.backward import WORK_ROWS
from m3n_torch.ops.chain.cpu.decode import viterbi, walk_many
from m3n_torch.ops.chain.cpu.error_counts import count_errors, workspace_rows
from m3n_torch.ops.chain.cpu.forward import SPARE_ROWS
from m3n_torch.ops.chain.cpu.gradient import differentiate_sweep
from m3n_torch.ops.chain.cpu.paths import count_paths, score_paths
from m3n_torch.ops.chain.cpu.ranking import rank_labelings
from m3n_torch.ops.chain.cpu.recording import record_sweep
from m3n_torch.ops.chain.cpu.table import TABLE_ROWS
from m3n_torch.ops.cpu.kernel import Kernel, Tiling, choose_tiling
from m3n_torch.ops.cpu.threads import worker_count

MAX_GROUPS = 64
CACHE_LINE = 16
"""In float32 numbers."""


class Plan(NamedTuple):
    pack: Callable[..., bytes]
    address: int
    tasks: int
    workers: int
    sizes: tuple[int, ...]  # the numbers that end the Chains record and begin the Scratch one
    memory: int  # how many reals of scratch the job takes; 0 if it has no Scratch record


@functools.lru_cache(maxsize=4096)
def make_plan(
    kernel: Kernel, shape: torch.Size, dtype: torch.dtype, rank: int, threads: int, walks: int = 1
) -> Plan:
    """``shape`` is that of the unary scores, and ``rank`` that of the transitions."""
    batch, length, labels = shape
    matrix = labels * labels
    strides = {2: (0, 0), 3: (matrix, 0), 4: ((length - 1) * matrix, matrix)}[rank]
    if kernel in (score_paths, count_paths):
        cleared = batch * (length * labels + strides[0]) if kernel is count_paths else 0
        workers = worker_count(batch, cleared // 4, threads)
        return Plan(
            kernel.pack, kernel.address(Tiling(dtype)), batch, workers, (*shape, *strides), 0
        )

    # The padded rows that each thread works in, its matrices, and the work in Viterbi runs.
    rows, matrices, passes = {
        viterbi: (SPARE_ROWS + length, 2, 1),
        walk_many: (1, 2, walks),
        rank_labelings: (SPARE_ROWS + length, 2, walks),
        record_sweep: (SPARE_ROWS + 1, 3, 2),
        differentiate_sweep: (WORK_ROWS, 4, 3),
        count_errors: (workspace_rows(length), 2, length),
    }[kernel]
    tiling, padded = choose_tiling(labels, dtype)
    tasks, group_sums = batch, 0
    if kernel is differentiate_sweep:
        # As many groups as keep their sums within O(BTK + K^2) memory.
        tasks = min(batch, MAX_GROUPS, max(4, batch * length // labels))
        group_sums = tasks * (labels + 2) * padded
    workers = worker_count(tasks, passes * batch * length * (100 + labels * padded // 16), threads)
    # Threads that write to the same cache line slow each other down.
    table, workspace = (
        CACHE_LINE * (count * padded // CACHE_LINE + 2)
        for count in (TABLE_ROWS + matrices * labels, rows)
    )
    workspaces_start = table * (1 if rank == 2 else workers)
    sums_start = workspaces_start + workers * workspace
    sizes = *shape, *strides, padded, table, workspaces_start, workspace, sums_start, tasks
    return Plan(kernel.pack, kernel.address(tiling), tasks, workers, sizes, sums_start + group_sums)
