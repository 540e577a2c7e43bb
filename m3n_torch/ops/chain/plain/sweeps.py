"""The forward recursion over the max and log semirings, its gradient, and the walk back."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor

from m3n_torch.core.labels import IGNORE, accepted_labels
from m3n_torch.core.numerics import entropy, log_softmax, logsumexp, surprise
from m3n_torch.ops.chain.plain.levelled import Levelled
from m3n_torch.ops.chain.plain.paths import (
    Path,
    add,
    count_parts,
    gold_parts,
    mark_nan,
    sum_above_gold,
)
from m3n_torch.ops.chain.scores import Gradients, Keep, Scores, previous_kept
from m3n_torch.ops.scan import scan


def sweep(
    scores: Scores, gold: Tensor | None, margin: float, smooth: bool, keep: Keep
) -> tuple[Tensor, Tensor, Tensor]:
    """Combine all labelings from left to right, by logsumexp if ``smooth`` and else by max.

    With ``gold``, each wrong label scores ``margin`` more.

    Returns:
        value: ``[B]``, the combined score. With gold, less gold's score and at least 0.
        prefix: ``[B, T, K]``, the combined score of the prefixes that end in each label.
        incoming: by ``keep``, an empty tensor, or ``[B, T, K]`` holding either the same as
            ``prefix`` before the position's own unary score is added ("messages"), or the entropy
            of the previous label given this one, 0 at the first position ("entropies").

    To stay accurate, each position's prefixes are shifted so that the largest is 0, and messages
    combine these with the matrix less its peak. Gradients treat the shifts as constants. Both
    tensors are 0 for an example whose value is not finite.
    """
    level = Levelled.of(scores)
    unary = level.unary
    if gold is not None:
        unary = torch.where(accepted_labels(gold, unary.shape[2]), unary, unary + margin)

    def combine(options: Tensor) -> Tensor:
        return logsumexp(options, 1) if smooth else options.amax(1)

    def step(prefix: Tensor, slices: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        own, kept, first = slices[:3]
        options = prefix.unsqueeze(2) + level.matrix(slices)
        incoming = torch.where(first, level.start, combine(options))
        current = incoming + own
        shift = current.amax(1, keepdim=True)
        prefix = torch.where(kept, current - shift.masked_fill(shift == -inf, 0), prefix)
        if keep == "entropies":
            incoming = entropy(log_softmax(options, 1), 1).masked_fill(first, 0)
        return prefix, [prefix, shift] if keep == "nothing" else [prefix, shift, incoming]

    inputs = [unary, level.kept.unsqueeze(2), level.first.unsqueeze(2), *level.per_step()]
    last, (prefix, shifts, *incoming) = scan(step, torch.zeros_like(unary[:, 0]), inputs)
    closing = torch.where(level.first, combine(last + level.end).unsqueeze(1), 0)
    rest = torch.where(level.kept, shifts.squeeze(2), 0) + closing
    value = sum_above_gold(level.peaks, gold_parts(scores, gold), rest)
    if gold is not None:
        value = value.masked_fill(value < 0, 0)
    live = (level.kept & value.isfinite().unsqueeze(1)).unsqueeze(2)
    kept_incoming = torch.where(live, incoming[0], 0) if incoming else unary.new_zeros(0)
    return value, torch.where(live, prefix, 0), kept_incoming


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
    """The gradient of :func:`sweep`, given those of its results. It needs O(BTK) memory.

    Going from right to left, each label hands its gradient to the labels before it: all of it to
    the best one, or to each by its probability if ``smooth``.
    """
    level = Levelled.of(scores)
    live = (level.kept & value.isfinite().unsqueeze(1)).unsqueeze(2)
    first = level.first.unsqueeze(2)
    grad_value = torch.zeros_like(value) if grad_value is None else grad_value
    weight = torch.where(live.any(1), grad_value.unsqueeze(1), 0)
    direct, incoming = (
        torch.zeros_like(prefix) if given is None else torch.where(live, given, 0)
        for given in (grad_prefix, grad_incoming)
    )
    # One more position, after the end, finds the last kept one.
    before = previous_kept(torch.nn.functional.pad(level.kept, (0, 1))).clamp(min=0)
    earlier = prefix.gather(1, before.unsqueeze(2).expand(-1, -1, prefix.shape[2]))
    total = torch.zeros_like(earlier[:, 0, :, None] + level.matrix([level.transition[:, 0]]))

    def step(handed: Tensor, slices: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        nonlocal total
        previous, own, extra, kept, opening = slices[:5]
        own = torch.where(kept, handed + own, 0)
        message = own + extra if keep == "messages" else own
        log_share = _log_share(previous.unsqueeze(2) + level.matrix(slices), smooth)
        carried = message.unsqueeze(1)
        if keep == "entropies":
            pull = surprise(log_share) - entropy(log_share, 1).unsqueeze(1)
            carried = carried + extra.unsqueeze(1) * pull
        linked = kept & ~opening
        flow = torch.where(linked.unsqueeze(2), log_share.exp() * carried, 0)
        handed = torch.where(linked, flow.sum(2), handed)
        if level.per_step():
            return handed, [own, message, flow]
        total = total + flow
        return handed, [own, message]

    grad_end = weight * _log_share(earlier[:, -1] + level.end, smooth).exp()
    inputs = [earlier[:, :-1], direct, incoming, live, first, *level.per_step()]
    _, (grad_unary, messages, *flows) = scan(step, grad_end, inputs, reverse=True)
    edges = flows[0][:, 1:].contiguous() if flows else total.sum_to_size(scores.transition.shape)
    gradients = grad_unary, edges, torch.where(first, messages, 0).sum((0, 1)), grad_end.sum(0)
    if gold is not None:
        gradients = add(gradients, count_parts(scores, gold, -weight.squeeze(1)))
    return mark_nan(gradients, scores, value, grad_value)


def _log_share(options: Tensor, smooth: bool) -> Tensor:
    """The log of each option's share in the combination over axis 1; none if it is forbidden."""
    if smooth:
        return log_softmax(options, 1)
    shares = torch.full_like(options, -inf).scatter(1, options.argmax(1, keepdim=True), 0)
    return shares.masked_fill(options == -inf, -inf)


def walk_back(scores: Scores, prefix: Tensor, fixed: Tensor | None, noise: Tensor | None) -> Tensor:
    """Choose labels from right to left, by ``prefix`` plus the score into the label just chosen.

    Without ``noise`` this takes the best label, and returns ``[1, B, T]``. With uniform
    ``noise [n, B, T]`` it draws from their softmax by inverting the cumulative sum, and returns
    ``[n, B, T]``. Where ``fixed [B, T]`` is not negative, it is the label. An example with no
    labeling gets arbitrary labels in ``[0, K)``.
    """
    level = Levelled.of(scores)
    batch, length, num_labels = prefix.shape
    unset = prefix.new_full((batch, length), -1, dtype=torch.int64)
    draws = unset.unsqueeze(2) if noise is None else noise.permute(1, 2, 0)

    def step(onward: Tensor, slices: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        own, kept, given, draw = slices[:4]
        options = own.unsqueeze(2) + onward  # [B, K, n]
        chosen = options.argmax(1) if noise is None else _draw(options, draw)
        chosen = torch.where(given < 0, chosen, given.clamp(max=num_labels - 1))
        matrix = level.matrix(slices).expand(onward.shape[0], -1, -1)
        into = matrix.gather(2, chosen.unsqueeze(1).expand_as(onward))
        return torch.where(kept.unsqueeze(2), into, onward), [chosen.masked_fill(~kept, IGNORE)]

    given = (unset if fixed is None else fixed).unsqueeze(2)
    inputs = [prefix, level.kept.unsqueeze(2), given, draws, *level.per_step()]
    closing = level.end.unsqueeze(1).repeat(batch, 1, draws.shape[2])
    _, (labels,) = scan(step, closing, inputs, reverse=True)
    return labels.permute(2, 0, 1).contiguous()


def _draw(options: Tensor, uniform: Tensor) -> Tensor:
    weights = log_softmax(options, 1).exp()
    cumulative = weights.cumsum(1)
    # Rounding must never lead to a label of weight 0: take the last possible one not passed.
    passed = cumulative - weights > uniform.unsqueeze(1) * cumulative[:, -1:]
    labels = torch.arange(options.shape[1], device=options.device).unsqueeze(1)
    return torch.where((weights > 0) & ~passed, labels, 0).amax(1)


def best_path(scores: Scores, gold: Tensor | None, margin: float) -> tuple[Tensor, Tensor]:
    """The value of the max :func:`sweep`, and labels that reach it (-100 if it is not finite).

    The value is summed again along the labels, so it is exactly 0 when they are gold.
    """
    total, prefix, _ = sweep(scores, gold, margin, False, "nothing")
    labels = walk_back(scores, prefix, None, None)[0]
    parts = Path.of(scores, labels).parts(scores)
    if gold is None:
        value = sum_above_gold(parts, gold_parts(scores, None))
    else:
        cost = margin * ((labels != gold) & scores.kept()).to(parts.dtype)
        value = sum_above_gold(parts, gold_parts(scores, gold), cost).clamp(min=0)
    found = total.isfinite()
    return torch.where(found, value, total), labels.masked_fill(~found.unsqueeze(1), IGNORE)
