"""The optimizer choices. Each takes the model, the trainer and the size of the training set."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch.optim.lr_scheduler import LambdaLR

from m3n_torch.core.errors import InputError
from m3n_torch.training.model import StructuredModel
from m3n_torch.training.sgd import AveragedSGD, sparse_tables

OptimizerFactory = Callable[..., OptimizerLRScheduler]
"""Called with the keywords `model`, `trainer` and `examples`."""

DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1.0,
}


def sgd(
    model: StructuredModel,
    trainer: Trainer,
    examples: int,
    *,
    C: float,
    lr: float,
    transition_lr: float | None = None,
    averaging_power: float = 3,
) -> OptimizerLRScheduler:
    """Minimise `0.5 |w|^2 + C * sum of the examples' losses`, over every parameter."""
    _check_range("C", C, low=1e-30)
    _check_range("averaging_power", averaging_power, high=4)
    if any(param.itemsize < 4 for param in model.parameters()):
        raise InputError("SGD's small steps vanish in 16-bit weights: use a mixed precision")
    if trainer.gradient_clip_val and sparse_tables(model):
        raise InputError("sparse gradients cannot be clipped: set trainer.gradient_clip_val=null")
    if getattr(trainer.strategy, "process_group_backend", None) == "nccl" and sparse_tables(model):
        raise InputError("NCCL cannot share sparse gradients: use one GPU, or trainer=ddp_cpu")
    # Steps see the mean loss, so the objective is divided by C times the number of examples.
    return AveragedSGD(
        model,
        _parameter_groups(model, lr, transition_lr),
        lr=lr,
        l2=1 / (C * examples),
        averaging_power=averaging_power,
    )


def adamw(
    model: StructuredModel,
    trainer: Trainer,
    examples: int,
    *,
    lr: float,
    transition_lr: float | None = None,
    weight_decay: float = 0.01,
    warmup: float = 0.0,
    schedule: str = "linear",
) -> OptimizerLRScheduler:
    """AdamW. The rate rises over the first `warmup` of all steps, then follows `schedule`."""
    _check_range("weight_decay", weight_decay)
    _check_range("warmup", warmup, high=1)
    if schedule not in DECAYS:
        raise InputError(f"optimizer.schedule must be one of {list(DECAYS)}, got {schedule!r}")
    if sparse_tables(model):
        raise InputError("AdamW cannot follow this encoder's sparse gradients: set optimizer=sgd")
    steps = trainer.estimated_stepping_batches
    if steps < 0 or math.isinf(steps):
        raise InputError("AdamW's schedule needs an end: set trainer.max_epochs or max_steps")

    # Under mixed precision, Lightning cannot clip for a fused optimizer.
    clips_mixed = trainer.gradient_clip_val and isinstance(trainer.precision_plugin, MixedPrecision)
    groups = _parameter_groups(model, lr, transition_lr)
    optimizer = torch.optim.AdamW(groups, weight_decay=weight_decay, fused=not clips_mixed)
    rising = int(warmup * steps)

    def factor(step: int) -> float:
        if step < rising:
            return (step + 1) / rising
        return DECAYS[schedule](min(1, (step - rising) / max(1, steps - rising)))

    scheduler = LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _parameter_groups(
    model: StructuredModel, lr: float, transition_lr: float | None
) -> list[dict[str, Any]]:
    transition_lr = lr if transition_lr is None else transition_lr
    _check_range("lr", lr)
    _check_range("transition_lr", transition_lr)
    groups = [
        {"params": params, "lr": rate}
        for module, rate in ((model.encoder, lr), (model.layer, transition_lr))
        if (params := [param for param in module.parameters() if param.requires_grad])
    ]
    if not groups:
        raise InputError("the model has no parameter to train")
    return groups


def _check_range(name: str, value: Any, low: float = 0, high: float = 1e30) -> None:
    if type(value) not in (int, float) or not low <= value <= high:
        raise InputError(f"optimizer.{name} must be a number in [{low}, {high}], got {value!r}")
