"""Averaged subgradient descent whose steps cost only as much as the gradient's nonzeros."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle


def sparse_tables(model: nn.Module) -> list[nn.Embedding | nn.EmbeddingBag]:
    """The submodules whose weights get sparse gradients."""
    tables = (nn.Embedding, nn.EmbeddingBag)
    return [module for module in model.modules() if isinstance(module, tables) and module.sparse]


class AveragedSGD(torch.optim.Optimizer):
    """SGD on `l2/2 |w|^2 + loss(w)` with 1/t steps and a weighted average of the iterates.

    With `s(t) = 1 / (1 + l2 * lr * t)`, step t takes

        w(t) = s(t) / s(t-1) * (w(t-1) - lr * s(t-1) * gradient)

    so the step size starts at `lr` and tends to `1 / (l2 * t)`. The average weighs `w(t)` by
    `t ** averaging_power`.

    Written for `v = w / s`, the step is just `v -= lr * gradient`. A sparse table therefore stores
    `v`, and a hook multiplies its output by `s`. The weighted sum of the iterates is kept as
    `mass * v - lag`, where `mass` is a number and `lag` changes only where the gradient does.

    Call `train()` before a forward pass that leads to a step, and `eval()` to put the average into
    the model. Both `state_dict()`s call `eval()`, so the model's always holds the average.

    Args:
        model: The module that owns `params`.
        params: Parameters or parameter groups.
        lr: The size of the first step.
        l2: The strength of the regulariser.
        averaging_power: 0 is the plain mean; higher powers forget early iterates sooner.
    """

    def __init__(
        self,
        model: nn.Module,
        params: Iterable[Any],
        *,
        lr: float,
        l2: float,
        averaging_power: float,
    ) -> None:
        # The counters live in the groups, where `state_dict` saves them.
        counters = {"step": 0, "mass": 0.0, "total_weight": 0.0, "averaged": False}
        super().__init__(params, {"lr": lr, "l2": l2, "power": averaging_power, **counters})
        self._tables = {table.weight: table for table in sparse_tables(model)}
        self._hooks: list[RemovableHandle] = []
        # Tensors, so that compiled code reads the current value instead of compiling it in.
        self._scales = [torch.ones((), dtype=torch.float64) for _ in self.param_groups]
        self._training = False
        for owner in (model, self):
            owner.register_state_dict_pre_hook(lambda *_: self.eval())

    @torch.no_grad()
    def train(self) -> None:
        """Make the model compute with the current iterate."""
        if self._training:
            return
        self._training = True
        for group, scale in zip(self.param_groups, self._scales, strict=True):
            scale.fill_(_scale(group))
            for param in group["params"]:
                if group["averaged"]:
                    param.copy_(self.state[param]["iterate"])
                else:
                    self.state[param] = {"iterate": param.clone(), "lag": torch.zeros_like(param)}
                if param in self._tables:
                    self._hooks.append(self._tables[param].register_forward_hook(_times(scale)))
            group["averaged"] = False

    @torch.no_grad()
    def eval(self) -> None:
        """Put the average into the model, and set the iterate aside."""
        if not self._training:
            return
        self._training = False
        while self._hooks:
            self._hooks.pop().remove()
        for group in self.param_groups:
            if group["step"] == 0:
                continue
            group["averaged"] = True
            for param in group["params"]:
                state = self.state[param]
                state["iterate"].copy_(param)
                param.mul_(group["mass"] / group["total_weight"] / self._held(param, group))
                param.sub_(state["lag"], alpha=1 / group["total_weight"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. A group without any gradient stays as it is."""
        loss = None if closure is None else closure()
        if not self._training:
            raise RuntimeError("call train() before the forward pass that leads to step()")
        with torch.no_grad():
            for group, scale in zip(self.param_groups, self._scales, strict=True):
                if any(param.grad is not None for param in group["params"]):
                    self._step_group(group)
                    scale.fill_(_scale(group))
        return loss

    def _held(self, param: Tensor, group: dict[str, Any]) -> float:
        """The factor between the parameter's storage and `v`."""
        return 1.0 if param in self._tables else _scale(group)

    def _step_group(self, group: dict[str, Any]) -> None:
        lr, mass, old_scale = group["lr"], group["mass"], _scale(group)
        group["step"] += 1
        weight, scale = float(group["step"]) ** group["power"], _scale(group)
        group["mass"] += weight * scale
        group["total_weight"] += weight

        for param in group["params"]:
            gradient, lag = param.grad, self.state[param]["lag"]
            if param in self._tables:
                if gradient is not None:
                    rows, values = _nonzero_rows(gradient)
                    # The hook made it the gradient by v, which is s times the gradient by w.
                    change = values.mul_(-lr / old_scale)
                    param.index_add_(0, rows, change)
                    lag.index_add_(0, rows, change * mass)
                continue
            param.mul_(scale / old_scale)
            if gradient is not None:
                param.add_(gradient, alpha=-lr * scale)
                lag.add_(gradient, alpha=-lr * mass)


def _nonzero_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Under a hinge, the rows of all rightly labelled positions are listed but zero."""
    # The public accessors would first sort and merge the rows, which costs more than the step.
    rows, values = gradient._indices()[0], gradient._values()
    kept = values.abs().sum(1).nonzero().squeeze(1)
    return rows[kept], values.index_select(0, kept)


def _scale(group: dict[str, Any]) -> float:
    return 1 / (1 + group["l2"] * group["lr"] * group["step"])


def _times(scale: Tensor) -> Callable[[nn.Module, Any, Tensor], Tensor]:
    return lambda module, args, output: output * scale
