"""The scores that every contestant is given."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

import m3n_torch as m3n

Shape = tuple[int, int, int]
Kind = Literal["random", "trained", "bio"]
KINDS: tuple[Kind, ...] = ("random", "trained", "bio")


@dataclass
class Inputs:
    unary: Tensor
    transition: Tensor
    start: Tensor
    end: Tensor
    mask: Tensor
    gold: Tensor

    def leaves(self) -> tuple[Tensor, ...]:
        return self.unary, self.transition, self.start, self.end

    def chain(self) -> m3n.Chain:
        return m3n.Chain(
            self.unary, self.transition, start=self.start, end=self.end, mask=self.mask
        )

    def backward(self, loss: Tensor) -> tuple[Tensor, Tensor | None]:
        """The loss and its unary gradient. No gradient is left behind for the next step."""
        loss.backward()
        result = loss, self.unary.grad
        for leaf in self.leaves():
            leaf.grad = None
        return result


def make_inputs(shape: Shape, kind: Kind, device: str, *, ragged: bool = True) -> Inputs:
    """Float32 scores, with lengths from T/2 to T.

    - ``random``: standard normal scores, and gold drawn uniformly.
    - ``trained``: gold's unary score is 6 higher at 97% of positions, as in a model that has
      learned most of its data, and the transition, start and end scores are halved.
    - ``bio``: like ``trained``, with the transitions and gold that BIO allows.
    """
    batch, length, labels = shape
    unary = torch.randn(shape)
    transition, start, end = torch.randn(labels, labels), torch.randn(labels), torch.randn(labels)
    lengths = torch.randint((length + 1) // 2 if ragged else length, length + 1, (batch,))
    lengths[0] = length
    mask, gold = torch.arange(length) < lengths.unsqueeze(1), torch.randint(labels, shape[:2])
    if kind == "bio":
        names = ["O", *(f"{prefix}-{index}" for index in range(labels) for prefix in "BI")]
        rules = m3n.Constraints.from_labels(names[:labels])
        assert rules.start is not None
        transition[~rules.transition], start[~rules.start] = -torch.inf, -torch.inf
        gold = m3n.Chain(torch.randn(shape), transition, start=start).argmax()
    if kind != "random":
        learned = torch.rand(batch, length, 1) < 0.97
        unary.scatter_add_(2, gold.unsqueeze(2), 6.0 * learned)
        transition, start, end = transition / 2, start / 2, end / 2
    scores = (part.to(device).requires_grad_() for part in (unary, transition, start, end))
    return Inputs(*scores, mask.to(device), gold.to(device))  # type: ignore[call-arg]
