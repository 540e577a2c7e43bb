"""Gold comes as integer labels ``[...]`` or as a boolean candidate set ``[..., K]``."""

import torch
from torch import Tensor

from m3n_torch.core.errors import check_values

IGNORE = -100
"""The label of a masked position, and of every position of a labeling that does not exist."""

MENDS = (
    "To leave out a position whose gold is -100, mask it: mask=mask & (gold != -100). To keep it "
    "with an unknown label, pass gold as a boolean [B, T, K] candidate set that is all True there"
)


def is_candidate_set(gold: object) -> bool:
    return isinstance(gold, Tensor) and gold.dtype == torch.bool


def accepted_labels(gold: Tensor, num_labels: int) -> Tensor:
    """Boolean ``[..., K]``: the labels that count as right. Where gold is -100, all do."""
    if is_candidate_set(gold):
        return gold
    gold = gold.unsqueeze(-1)
    return (gold == torch.arange(num_labels, device=gold.device)) | (gold == IGNORE)


def missing_labelings(labels: Tensor, kept: Tensor) -> Tensor:
    """Boolean ``[B, 1]``: the rows that stand for "no labeling", with -100 wherever kept."""
    return ((labels == IGNORE) | ~kept).all(1, keepdim=True)


def check_labels(name: str, labels: Tensor, kept: Tensor | None, num_labels: int) -> None:
    """Insist on a label in ``[0, K)`` at every kept position."""

    def details(at: list[int]) -> str:
        label = labels[tuple(at)].item()
        return f"{label} at {at}" + (f". {MENDS}" if label == IGNORE and name == "gold" else "")

    valid = (labels >= 0) & (labels < num_labels)
    if torch.compiler.is_compiling() or not labels.is_cpu:
        # An assertion cannot look at the label, and formatting K would freeze it into a graph.
        rule = f"{name} must lie in [0, K) at every kept position"
        rule += f". {MENDS}" if name == "gold" else ""
    else:
        rule = f"{name} must lie in [0, {num_labels}) at every kept position"
    check_values(valid if kept is None else valid | ~kept, rule, details)
