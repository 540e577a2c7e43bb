"""Losses, each written once against the structure protocol.

Every loss is called as ``loss(structure, gold, *, cost, weight, reduction)``.

- ``gold`` is a labeling, or a boolean candidate set shaped like the unary scores.
- ``weight [B]`` multiplies each example's loss; an example of weight 0 is left out.
- ``reduction`` is ``"none"``, ``"sum"``, ``"mean"`` (over examples) or ``"token_mean"``.

Forbidden gold gives ``+inf`` and no gradient. NaN or ``+inf`` in a live score gives NaN.
"""

from m3n_torch.losses.likelihood import exp_loss, log_loss
from m3n_torch.losses.margin import hinge_loss, perceptron_loss
from m3n_torch.losses.pointwise import pointwise_exp_loss, pointwise_hinge_loss, pointwise_log_loss

__all__ = [
    "exp_loss",
    "hinge_loss",
    "log_loss",
    "perceptron_loss",
    "pointwise_exp_loss",
    "pointwise_hinge_loss",
    "pointwise_log_loss",
]
