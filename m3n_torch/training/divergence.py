"""Telling one overflow, which training survives, from a loss that stays non-finite."""

import logging
import math

from torch import nn

from m3n_torch.core.errors import InputError

log = logging.getLogger(__name__)

MAX_SKIPPED_STEPS = 20


class LossWatch:
    """Follows the losses of an epoch's steps, and stops training when they stay non-finite."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.finite: list[float] = []
        self.skipped = 0
        self.streak = 0
        self.last = 0.0

    def accepts(self, loss: float) -> bool:
        """Whether the step with this loss should be taken."""
        self.last = loss
        if math.isfinite(loss):
            self.finite.append(loss)
            self.streak = 0
            return True
        self.skipped += 1
        self.streak += 1
        if self.streak >= MAX_SKIPPED_STEPS:
            raise self._stuck()
        return False

    def close_epoch(self) -> float | None:
        """The mean of the finite losses. Raises before broken weights can reach a checkpoint."""
        if self.skipped and not self.finite:
            raise self._stuck()
        if cause := self._broken_weights():
            raise InputError(f"training stopped: {cause}")
        if self.skipped:
            log.warning("skipped %d step(s) whose loss was not finite", self.skipped)
        losses, self.finite, self.skipped = self.finite, [], 0
        return sum(losses) / len(losses) if losses else None

    def _stuck(self) -> InputError:
        if self.last == math.inf:
            scores = "a gold labeling is forbidden, or the loss overflows (lower optimizer.lr)"
        else:
            scores = "the inputs hold NaN or infinity, or the scores overflow (lower optimizer.lr)"
        cause = self._broken_weights() or scores
        return InputError(
            f"training stopped: the loss was {self.last} for {self.streak} steps in a row: {cause}"
        )

    def _broken_weights(self) -> str | None:
        for name, param in self.model.named_parameters():
            # One pass without a temporary. Minus infinity is allowed: it forbids a part.
            if param.numel() and not param.detach().max() < math.inf:
                return f"the weights diverged, {name} is not finite (lower optimizer.lr)"
        return None
