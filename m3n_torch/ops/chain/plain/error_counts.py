"""Viterbi with the number of wrong labels as part of the state."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor

from m3n_torch.core.labels import IGNORE
from m3n_torch.core.numerics import peak
from m3n_torch.ops.chain.plain.levelled import Levelled
from m3n_torch.ops.chain.scores import Scores
from m3n_torch.ops.scan import scan


def best_per_error_count(scores: Scores, wrong: Tensor) -> tuple[Tensor, Tensor]:
    """For each count d from 0 to T, the best labeling that uses d entries of ``wrong [B, T, K]``.

    Returns the scores less that of the best labeling ``[B, T+1]``, and the labelings
    ``[T+1, B, T]``. A count that no labeling has gets ``-inf`` and -100. With NaN or ``+inf`` in a
    live score, the results are arbitrary but the labels are in range or -100.
    """
    level = Levelled.of(scores)
    batch, length, num_labels = wrong.shape
    kept = level.kept[:, :, None, None]
    counts = torch.arange(length + 1, device=wrong.device).expand(batch, -1)

    def extend(prefix: Tensor, slices: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        own, errs, live, first = slices[:4]
        incoming = (prefix.unsqueeze(3) + level.matrix(slices).unsqueeze(1)).amax(2)
        incoming = torch.where(first, prefix + level.start, incoming)
        one_more = torch.nn.functional.pad(incoming[:, :-1], (0, 0, 1, 0), value=-inf)
        current = torch.where(errs.unsqueeze(1), one_more, incoming) + own.unsqueeze(1)
        prefix = torch.where(live, current - peak(current, (1, 2)), prefix)
        return prefix, [prefix]

    no_errors = level.unary.new_zeros(batch, length + 1, num_labels)
    no_errors[:, 1:] = -inf
    inputs = [level.unary, wrong, kept, level.first[:, :, None, None], *level.per_step()]
    last, (prefixes,) = scan(extend, no_errors, inputs)
    best = (last + torch.where(kept.any(1), level.end, 0)).amax(2)

    def choose(onward: Tensor, slices: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        nonlocal counts
        prefix, errs, live = slices[:3]
        own = prefix.gather(1, counts.unsqueeze(2).expand_as(onward))
        chosen = (own + onward).argmax(2)
        counts = (counts - (errs.gather(1, chosen) & live[:, 0]).long()).clamp(min=0)
        matrix = level.matrix(slices).mT.expand(batch, -1, -1)
        into = matrix.gather(1, chosen.unsqueeze(2).expand_as(onward))
        return torch.where(live, into, onward), [chosen.masked_fill(~live[:, 0], IGNORE)]

    inputs = [prefixes, wrong, kept, *level.per_step()]
    _, (labels,) = scan(choose, level.end.expand_as(last), inputs, reverse=True)
    labels = labels.masked_fill((best == -inf).unsqueeze(1), IGNORE)
    return best - peak(best), labels.permute(2, 0, 1).contiguous()
