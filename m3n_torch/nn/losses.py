"""The losses as modules, which hold their options. The functions document the formulas."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from m3n_torch import losses
from m3n_torch.core import Structure
from m3n_torch.core.costs import Cost
from m3n_torch.losses.margin import HAMMING, Rescale
from m3n_torch.losses.reduction import Reduction
from m3n_torch.nn.constants import follow


class StructuredLoss(nn.Module):
    """Calls a loss function with fixed options. The tensors of its cost move with the module."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        cost: Cost | None,
        reduction: Reduction,
        **options: Any,
    ) -> None:
        super().__init__()
        self.function = function
        self.cost = cost
        self.reduction = reduction
        self.options = options

    def forward(self, structure: Structure, gold: Tensor, weight: Tensor | None = None) -> Tensor:
        return self.function(
            structure, gold, cost=self.cost, weight=weight, reduction=self.reduction, **self.options
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if self.cost is not None:
            self.cost = self.cost.map(lambda tensor: follow(tensor, fn))
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        options = {"cost": self.cost, **self.options, "reduction": self.reduction}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())


class HingeLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.hinge_loss`."""

    def __init__(
        self,
        *,
        cost: Cost | None = HAMMING,
        rescale: Rescale = "margin",
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(losses.hinge_loss, cost, reduction, rescale=rescale)


class LogLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.log_loss`."""

    def __init__(
        self, *, cost: Cost | None = None, temperature: float = 1.0, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(losses.log_loss, cost, reduction, temperature=temperature)


class PerceptronLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.perceptron_loss`."""

    def __init__(self, *, cost: Cost | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(losses.perceptron_loss, cost, reduction)


class ExpLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.exp_loss`."""

    def __init__(self, *, cost: Cost | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(losses.exp_loss, cost, reduction)


class PointwiseLogLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.pointwise_log_loss`."""

    def __init__(self, *, cost: Cost | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(losses.pointwise_log_loss, cost, reduction)


class PointwiseExpLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.pointwise_exp_loss`."""

    def __init__(self, *, cost: Cost | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(losses.pointwise_exp_loss, cost, reduction)


class PointwiseHingeLoss(StructuredLoss):
    """The module form of :func:`~m3n_torch.pointwise_hinge_loss`."""

    def __init__(self, *, cost: Cost | None = HAMMING, reduction: Reduction = "mean") -> None:
        super().__init__(losses.pointwise_hinge_loss, cost, reduction)
