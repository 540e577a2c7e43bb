"""Allocates what the kernels write and work in, and starts them."""

import torch
from torch import Tensor

from m3n_torch.core.labels import check_labels
from m3n_torch.ops.chain import plain
from m3n_torch.ops.chain.cpu import backward, decode, error_counts, paths
from m3n_torch.ops.chain.cpu.forward import SPARE_ROWS
from m3n_torch.ops.chain.cpu.gradient import differentiate_sweep
from m3n_torch.ops.chain.cpu.recording import record_sweep
from m3n_torch.ops.chain.cpu.table import TABLE_ROWS
from m3n_torch.ops.chain.scores import Gradients, Keep, Scores
from m3n_torch.ops.cpu.kernel import Kernel, tiling
from m3n_torch.ops.cpu.threads import worker_count

MAX_GROUPS = 64


def _launch(
    kernel: Kernel,
    scores: Scores,
    *fields: Tensor | float | None,
    rows: int | None = None,
    smooth: bool = False,
    tasks: int | None = None,
    passes: int = 1,
) -> bool:
    """Run a kernel whose job is ``(chains, scratch, *fields)``, by default once per example.

    Each thread gets ``rows`` padded rows to work in; without them the job has no scratch and runs
    on one thread. ``passes`` estimates the work, in Viterbi runs.
    """
    unary, transition = scores[:2]
    batch, length, labels = unary.shape
    rank, matrix = transition.dim(), labels * labels
    strides = (0, 0) if rank == 2 else (matrix, 0) if rank == 3 else ((length - 1) * matrix, matrix)
    chains = *scores, batch, length, labels, *strides
    tasks = tasks or batch
    if rows is None:
        return kernel((unary.dtype, 1), tasks, 1, *chains, *fields)

    registers, padded = tiling(labels, unary.dtype)
    workers = worker_count(tasks, passes * batch * length * (60 + labels * padded // 16))
    table = (TABLE_ROWS + (4 if smooth else 2) * labels) * padded
    # A spare cache line between workspaces keeps threads from writing to the same one.
    tables, workspace = table * (1 if rank == 2 else workers), rows * padded + 16
    memory = unary.new_empty(tables + workers * workspace)
    scratch = memory, table, memory.data_ptr() + tables * memory.itemsize, workspace, padded
    return kernel((unary.dtype, registers), tasks, workers, *chains, *scratch, *fields)


def _refuse(scores: Scores, **labelings: Tensor | None) -> None:
    """Explain a label that a kernel found out of range."""
    for name, labels in labelings.items():
        if labels is not None:
            check_labels(name, labels, scores.mask, scores.unary.shape[2])


def _empty_labels(scores: Scores, *stacked: int) -> Tensor:
    return scores.unary.new_empty((*stacked, *scores.unary.shape[:2]), dtype=torch.int64)


def best_path(scores: Scores, gold: Tensor | None, margin: float) -> tuple[Tensor, Tensor]:
    batch, length, _ = scores.unary.shape
    value, labels = scores.unary.new_empty(batch), _empty_labels(scores)
    if not _launch(decode.viterbi, scores, gold, margin, value, labels, rows=SPARE_ROWS + length):
        _refuse(scores, gold=gold)
    return value, labels


def path_score(scores: Scores, labels: Tensor, gold: Tensor | None) -> Tensor:
    value = scores.unary.new_empty(scores.unary.shape[0])
    if not _launch(paths.score_paths, scores, labels, gold, value):
        # The plain path knows which rows of -100 are allowed, and raises for the rest.
        plain.path_score(scores, labels, gold)
    return value


def path_gradient(
    scores: Scores, labels: Tensor, gold: Tensor | None, value: Tensor, grad_value: Tensor
) -> Gradients:
    shape, zeros = scores.unary.shape, scores.unary.new_zeros
    gradients = zeros(shape), zeros(scores.transition.shape), zeros(shape[2]), zeros(shape[2])
    if not _launch(paths.count_paths, scores, labels, gold, value, grad_value, *gradients):
        _refuse(scores, gold=gold, labels=labels)
    return gradients


def _by_kind(keep: Keep, incoming: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    return incoming if keep == "messages" else None, incoming if keep == "entropies" else None


def sweep(
    scores: Scores, gold: Tensor | None, margin: float, smooth: bool, keep: Keep
) -> tuple[Tensor, Tensor, Tensor]:
    shape, empty = scores.unary.shape, scores.unary.new_empty
    value, prefix, incoming = (
        empty(shape[0]),
        empty(shape),
        empty(0 if keep == "nothing" else shape),
    )
    fields = gold, margin, prefix, *_by_kind(keep, incoming), smooth, value
    if not _launch(record_sweep, scores, *fields, rows=SPARE_ROWS + 1, smooth=smooth, passes=2):
        _refuse(scores, gold=gold)
    return value, prefix, incoming


def sweep_gradient(
    scores: Scores,
    gold: Tensor | None,
    value: Tensor,
    prefix: Tensor,
    smooth: bool,
    keep: Keep,
    grad_value: Tensor | None,
    grad_prefix: Tensor | None,
    grad_incoming: Tensor | None,
) -> Gradients:
    unary, transition = scores[:2]
    (batch, length, labels), empty = unary.shape, unary.new_empty
    grad_transition = (empty if transition.dim() == 2 else unary.new_zeros)(transition.shape)
    gradients = empty(unary.shape), grad_transition, empty(labels), empty(labels)
    # As many groups as keep their sums within O(BTK + K^2) memory.
    groups = min(batch, MAX_GROUPS, max(4, batch * length // labels))
    sums = empty(groups * (labels + 2) * tiling(labels, unary.dtype)[1])
    upstream = grad_value, grad_prefix, *_by_kind(keep, grad_incoming)
    fields = gold, value, prefix, smooth, *upstream, *gradients, sums, groups
    options = {"rows": backward.WORK_ROWS, "tasks": groups, "passes": 3}
    if not _launch(differentiate_sweep, scores, *fields, smooth=smooth, **options):
        _refuse(scores, gold=gold)
    return gradients


def walk_back(scores: Scores, prefix: Tensor, fixed: Tensor | None, noise: Tensor | None) -> Tensor:
    walks = 1 if noise is None else noise.shape[0]
    labels = _empty_labels(scores, walks)
    _launch(decode.walk_many, scores, prefix, fixed, noise, walks, labels, rows=1, passes=walks)
    return labels


def best_per_error_count(scores: Scores, wrong: Tensor) -> tuple[Tensor, Tensor]:
    batch, length, _ = scores.unary.shape
    results = scores.unary.new_empty(batch, length + 1), _empty_labels(scores, length + 1)
    rows = error_counts.workspace_rows(length)
    _launch(error_counts.count_errors, scores, wrong, *results, rows=rows, passes=length)
    return results
