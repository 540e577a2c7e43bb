"""Hard rules on which labels may be neighbours, and which may start or end a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from m3n_torch.core.errors import InputError, check_shape, check_tensor
from m3n_torch.core.schemes import OUTSIDE, find_scheme, split_tag


@dataclass(frozen=True, eq=False)
class Constraints:
    """Boolean tensors that are True where a choice is allowed.

    Args:
        transition: ``[K, K]``, indexed ``[previous, next]``.
        start: ``[K]``, or None to let any label come first.
        end: ``[K]``, or None to let any label come last.
    """

    transition: Tensor
    start: Tensor | None = None
    end: Tensor | None = None

    def __post_init__(self) -> None:
        check_tensor("constraints.transition", self.transition, "boolean")
        labels = self.transition.shape[:1] or (1,)
        check_shape("constraints.transition", self.transition, "[K, K]", (*labels, *labels))
        for name, rule in (("constraints.start", self.start), ("constraints.end", self.end)):
            if rule is not None:
                check_tensor(name, rule, "boolean", self.transition.device)
                check_shape(name, rule, "[K]", labels)

    @classmethod
    def of(cls, rules: "Constraints | Tensor") -> "Constraints":
        """Take a bare matrix as the rule for neighbours."""
        return rules if isinstance(rules, Constraints) else cls(rules)

    @classmethod
    def from_labels(
        cls, labels: Sequence[str], scheme: str = "BIO", *, start: bool = True, end: bool = True
    ) -> "Constraints":
        """The rules of BIO, IOB1, BIOES, BILOU or BMES for labels named like ``B-PER`` or ``B``.

        Switch ``start`` or ``end`` off for windows that may cut through a span.

        >>> Constraints.from_labels(["O", "B-PER", "I-PER"]).transition.int().tolist()
        [[1, 1, 0], [1, 1, 1], [1, 1, 1]]
        """
        rules = find_scheme(scheme)
        tags = [split_tag(label) for label in labels]
        for label, (prefix, _) in zip(labels, tags, strict=True):
            if prefix not in set(rules.prefixes):
                raise InputError(
                    f"a {scheme} label must be one of {', '.join(rules.prefixes)}, alone or "
                    f"followed by '-' and a type, got {label!r}"
                )
        tags.append(OUTSIDE)
        pairs = [[rules.allows(first, second) for second in tags] for first in tags]
        # On the CPU even while a model is being built on the meta device, which has no values.
        table = torch.tensor(pairs, device="cpu")
        return cls(
            table[:-1, :-1], table[-1, :-1] if start else None, table[:-1, -1] if end else None
        )

    def to(self, device: torch.device | str) -> "Constraints":
        def move(rule: Tensor) -> Tensor:
            return rule.to(device, non_blocking=rule.is_cpu)

        start, end = (None if rule is None else move(rule) for rule in (self.start, self.end))
        return Constraints(move(self.transition), start, end)
