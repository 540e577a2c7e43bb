"""The k best labelings, from one forward sweep.

Each labeling after the first copies a better one from the right, swaps one label, and completes
the rest as well as possible. Its own successors may swap only further left, so none comes twice
(Lawler's partition). One table per labeling holds what each swap would lose.
"""

from math import inf

import torch
from torch import Tensor

from m3n_torch.core import IGNORE
from m3n_torch.core.numerics import peak
from m3n_torch.ops import chain as ops
from m3n_torch.ops.chain.scores import Scores, next_kept, onward_scores
from m3n_torch.ops.dispatch import Backend, default_backend, is_eager, load_backend


@torch.no_grad()
def best_labelings(scores: Scores, backend: Backend | None, k: int) -> tuple[Tensor, Tensor]:
    """Labelings ``[k, B, T]``, best first, and how far each lies below the best, ``[B, k]``.

    Slots past the number that exist hold -100 and ``inf``.
    """
    if is_eager(*scores) and scores.unary.numel():
        kernels = load_backend(ops.__name__, backend or default_backend(scores.unary))
        if hasattr(kernels, "best_labelings"):
            return kernels.best_labelings(scores, k)
    batch, length, num_labels = scores.unary.shape
    total, prefix, _ = ops.sweep(backend, *scores, None, 0.0, False, "nothing")
    kept = scores.kept()
    following = next_kept(kept)
    positions = torch.arange(length, device=kept.device)
    examples = torch.arange(batch, device=kept.device)
    levelled = scores._replace(transition=scores.transition - peak(scores.transition, (-2, -1)))

    labelings = kept.new_full((k, batch, length), IGNORE, dtype=torch.int64)
    regrets = prefix.new_full((batch, k), inf)
    swaps = prefix.new_empty((k - 1, batch, length * num_labels))
    cheapest = prefix.new_full((batch, k), inf)
    labels = ops.walk_back(backend, *scores, prefix, None, None)[0]
    regret = torch.zeros_like(total).masked_fill(~total.isfinite(), inf)
    free = kept
    for rank in range(k):
        labelings[rank], regrets[:, rank] = labels, regret
        if rank == k - 1 or length == 0:
            break
        options = prefix + onward_scores(levelled, labels, following)
        own = labels.clamp(min=0).unsqueeze(2)
        ceiling = torch.where(free, options.gather(2, own).squeeze(2) + regret.unsqueeze(1), inf)
        lost = (ceiling.unsqueeze(2) - options).scatter_(2, own, inf).nan_to_num_(inf, inf, inf)
        swaps[rank] = lost.flatten(1)
        cheapest[:, rank] = swaps[rank].amin(1)

        parent = cheapest.argmin(1)
        table = swaps[parent, examples]
        regret, swap = table.min(1)
        swaps[parent, examples] = table.scatter_(1, swap.unsqueeze(1), inf)
        cheapest[examples, parent] = table.amin(1)
        position, label = (swap // num_labels).unsqueeze(1), (swap % num_labels).unsqueeze(1)
        fixed = torch.where(positions > position, labelings[parent, examples], -1)
        labels = ops.walk_back(backend, *scores, prefix, fixed.scatter(1, position, label), None)[0]
        free = kept & (positions < position)
    return labelings.masked_fill((regrets == inf).T.unsqueeze(2), IGNORE), regrets
