"""Allocates what the kernels write and work in, and starts them."""

import torch
from torch import Tensor

from m3n_torch.core.labels import check_labels
from m3n_torch.ops.chain import plain
from m3n_torch.ops.chain.cpu import decode, error_counts, paths
from m3n_torch.ops.chain.cpu.gradient import differentiate_sweep
from m3n_torch.ops.chain.cpu.plan import make_plan
from m3n_torch.ops.chain.cpu.ranking import rank_labelings
from m3n_torch.ops.chain.cpu.recording import record_sweep
from m3n_torch.ops.chain.scores import Gradients, Keep, Scores
from m3n_torch.ops.cpu.kernel import Kernel
from m3n_torch.ops.cpu.threads import run_tasks

_NO_SUM = None, 1


def _launch(kernel: Kernel, scores: Scores, *fields: Tensor | float | None, walks: int = 1) -> bool:
    """Run a kernel whose job is ``(chains, scratch, *fields)``, or the same without scratch.

    Tensors that the kernel writes must be contiguous.
    """
    unary, threads = scores.unary, torch.get_num_threads()
    plan = make_plan(kernel, unary.shape, unary.dtype, scores.transition.dim(), threads, walks)
    job, alive = [], []
    for field in (
        (*scores, unary.new_empty(plan.memory), *fields) if plan.memory else scores + fields
    ):
        if field is None or isinstance(field, (int, float)):
            job.append(field or 0)
        else:
            alive.append(field := field.contiguous())
            job.append(field.data_ptr())
    packed = plan.pack(*job[:5], *plan.sizes, *job[5:])
    return run_tasks(plan.address, packed, plan.tasks, plan.workers)


def _refuse(scores: Scores, **labelings: Tensor | None) -> None:
    """Explain a label that a kernel found out of range."""
    for name, labels in labelings.items():
        if labels is not None:
            check_labels(name, labels, scores.mask, scores.unary.shape[2])


def _empty_labels(scores: Scores, *stacked: int) -> Tensor:
    return scores.unary.new_empty((*stacked, *scores.unary.shape[:2]), dtype=torch.int64)


def _empty_gradients(scores: Scores) -> Gradients:
    (batch, length, labels), empty = scores.unary.shape, scores.unary.new_empty
    return (
        empty(batch, length, labels),
        empty(*scores.transition.shape),
        empty(labels),
        empty(labels),
    )


def best_path(scores: Scores, gold: Tensor | None, margin: float) -> tuple[Tensor, Tensor]:
    (batch, length, _), empty = scores.unary.shape, scores.unary.new_empty
    value, labels = empty(batch), empty(batch, length, dtype=torch.int64)
    if not _launch(decode.viterbi, scores, gold, margin, value, labels, *_NO_SUM):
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
    gradients = _empty_gradients(scores)
    if not _launch(
        paths.count_paths, scores, labels, gold, value, grad_value, *_NO_SUM, *gradients
    ):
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
    fields = gold, margin, prefix, *_by_kind(keep, incoming), smooth, value, *_NO_SUM
    if not _launch(record_sweep, scores, *fields):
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
    gradients = _empty_gradients(scores)
    upstream = grad_value, grad_prefix, *_by_kind(keep, grad_incoming)
    fields = gold, value, prefix, smooth, *upstream, *_NO_SUM, *gradients
    if not _launch(differentiate_sweep, scores, *fields):
        _refuse(scores, gold=gold)
    return gradients


def walk_back(scores: Scores, prefix: Tensor, fixed: Tensor | None, noise: Tensor | None) -> Tensor:
    walks = 1 if noise is None else noise.shape[0]
    labels = _empty_labels(scores, walks)
    _launch(decode.walk_many, scores, prefix, fixed, noise, walks, labels, walks=walks)
    return labels


def best_labelings(scores: Scores, k: int) -> tuple[Tensor, Tensor]:
    (batch, length, _), empty = scores.unary.shape, scores.unary.new_empty
    labelings, regrets = _empty_labels(scores, k), empty(batch, k)
    swaps = empty(batch, k, length + 1), torch.empty_like(labelings)
    _launch(rank_labelings, scores, None, 0.0, None, k, labelings, regrets, *swaps, walks=k)
    return labelings, regrets


def best_per_error_count(scores: Scores, wrong: Tensor) -> tuple[Tensor, Tensor]:
    batch, length, _ = scores.unary.shape
    results = scores.unary.new_empty(batch, length + 1), _empty_labels(scores, length + 1)
    _launch(error_counts.count_errors, scores, wrong, *results)
    return results
