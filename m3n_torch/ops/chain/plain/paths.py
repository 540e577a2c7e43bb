"""The score of given labelings, and its gradient."""

from math import inf, nan
from typing import NamedTuple

import torch
from torch import Tensor

from m3n_torch.core.labels import check_labels, missing_labelings
from m3n_torch.ops.chain.scores import Gradients, Scores, first_kept, last_kept, matrix_index


class Path(NamedTuple):
    """A labeling with every index made safe, and where its start, edges and end lie. ``[B, T]``."""

    labels: Tensor
    previous: Tensor
    kept: Tensor
    first: Tensor
    last: Tensor

    @classmethod
    def of(cls, scores: Scores, labels: Tensor) -> "Path":
        kept = scores.kept()
        labels = labels.clamp(0, scores.unary.shape[2] - 1)
        # Packing the kept labels to the left avoids cummax, which ONNX lacks.
        rank = kept.long().cumsum(1)
        packed = torch.nn.functional.pad(labels, (1, 0)).scatter(1, rank * kept, labels * kept)
        previous = packed.gather(1, (rank - 1).clamp(min=0))
        return cls(labels, previous, kept, first_kept(kept), last_kept(kept))

    def edge_index(self, transition: Tensor) -> tuple[Tensor, ...]:
        positions = torch.arange(self.labels.shape[1], device=self.labels.device)
        matrices = matrix_index(transition, positions.expand_as(self.labels))
        return *matrices, self.previous, self.labels

    def parts(self, scores: Scores) -> Tensor:
        """``[3, B, T]``: each position's unary score, incoming or start score, and end score."""
        start, end = scores.boundaries()
        unary = scores.unary.gather(2, self.labels.unsqueeze(2)).squeeze(2)
        incoming = start[self.labels]
        if scores.transition.numel():
            edges = scores.transition[self.edge_index(scores.transition)]
            incoming = torch.where(self.first, incoming, edges)
        parts = torch.stack([unary, incoming, torch.where(self.last, end[self.labels], 0)])
        return torch.where(self.kept, parts, 0)


def gold_parts(scores: Scores, gold: Tensor | None) -> Tensor:
    """:meth:`Path.parts` of gold, which is checked here; zeros without gold."""
    if gold is None:
        return scores.unary.new_zeros(3, 1, 1)
    check_labels("gold", gold, scores.mask, scores.unary.shape[2])
    return Path.of(scores, gold).parts(scores)


def sum_above_gold(parts: Tensor, gold: Tensor, rest: Tensor | float = 0.0) -> Tensor:
    """Sum ``parts - gold + rest`` to ``[B]``, subtracting first so that large scores cancel."""
    total = ((parts - gold).sum(0) + rest).sum(1)
    total = total.masked_fill((gold == -inf).any(0).any(1), inf)
    return total.masked_fill(~((parts < inf) & (gold < inf)).all(0).all(1), nan)


def path_score(scores: Scores, labels: Tensor, gold: Tensor | None) -> Tensor:
    """``score(labels)``, less ``score(gold)`` if given. Only the parts of these two are live.

    An example whose kept labels are all -100 has no labeling, and scores ``-inf``.
    """
    kept, baseline = scores.kept(), gold_parts(scores, gold)
    missing = missing_labelings(labels, kept) & kept
    check_labels("labels", labels, kept & ~missing, scores.unary.shape[2])
    parts = Path.of(scores, labels).parts(scores).masked_fill(missing, -inf)
    return sum_above_gold(parts, baseline)


def path_gradient(
    scores: Scores, labels: Tensor, gold: Tensor | None, value: Tensor, grad_value: Tensor
) -> Gradients:
    """The gradient of ``score(labels) - score(gold)``, whose value was ``value``."""
    weight = torch.where(value.isfinite(), grad_value, 0)
    gradients = count_parts(scores, labels, weight)
    if gold is not None:
        gradients = add(gradients, count_parts(scores, gold, -weight))
    return mark_nan(gradients, scores, value, grad_value)


def count_parts(scores: Scores, labels: Tensor, weight: Tensor) -> Gradients:
    """How often the labelings use each part, with a ``weight [B]`` for each example."""
    path, zeros = Path.of(scores, labels), scores.unary.new_zeros
    weight = torch.where(path.kept, weight.unsqueeze(1), 0)

    def count(shape: torch.Size, index: tuple[Tensor, ...], used: Tensor) -> Tensor:
        if not shape.numel():
            return zeros(shape)
        flat = torch.zeros_like(path.labels)
        for size, axis in zip(shape, index, strict=True):
            flat = flat * size + axis
        weights = torch.where(used, weight, 0).flatten()
        return zeros(shape.numel()).index_add(0, flat.flatten(), weights).view(shape)

    boundary = scores.unary.shape[2:]
    return (
        zeros(scores.unary.shape).scatter(2, path.labels.unsqueeze(2), weight.unsqueeze(2)),
        count(scores.transition.shape, path.edge_index(scores.transition), ~path.first),
        count(boundary, (path.labels,), path.first),
        count(boundary, (path.labels,), path.last),
    )


def add(left: Gradients, right: Gradients) -> Gradients:
    return left[0] + right[0], left[1] + right[1], left[2] + right[2], left[3] + right[3]


def mark_nan(gradients: Gradients, scores: Scores, value: Tensor, grad_value: Tensor) -> Gradients:
    """Give NaN values a NaN gradient, which is what makes a gradient scaler skip the step."""
    broken = (value.isnan() & (grad_value != 0)).unsqueeze(1) & scores.kept()
    return gradients[0].masked_fill(broken.unsqueeze(2), nan), *gradients[1:]
