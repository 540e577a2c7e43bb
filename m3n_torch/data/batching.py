"""Which examples go together: reproducible batches, bucketed by size and sharded over ranks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor


class Batch(NamedTuple):
    """The arguments of `layer(encoder(**inputs), **layout)`, and the labels to hold it against.

    Attributes:
        inputs: Keyword arguments of the encoder.
        layout: Keyword arguments of the layer, such as `mask`.
        gold: The true labelings, or None when predicting.
        global_size: Examples in this step over all ranks. `Batches` fills it in.
    """

    inputs: dict[str, Tensor]
    layout: dict[str, Tensor]
    gold: Tensor | None = None
    global_size: int = 0


class Split(NamedTuple):
    """Encoded examples.

    Attributes:
        sizes: What each example costs under the token budget, such as its length. `[N]`.
        collate: Builds the batch of the examples with the given indices, which may be none.
    """

    sizes: np.ndarray
    collate: Callable[[np.ndarray], Batch]


def group_examples(
    sizes: np.ndarray,
    batch_size: int | None,
    max_tokens: int | None,
    rng: np.random.Generator | None = None,
) -> list[np.ndarray]:
    """Partition example indices into batches; their number does not depend on `rng`.

    With `max_tokens`, examples of like size go together, and a batch's padded size stays within
    the budget. An example above the budget makes a batch of its own.

    >>> [group.tolist() for group in group_examples(np.array([5, 1, 2, 9]), None, 6)]
    [[1, 2], [0], [3]]
    """
    order = np.arange(len(sizes)) if rng is None else rng.permutation(len(sizes))
    if max_tokens is not None or rng is None:
        order = order[np.argsort(sizes[order], kind="stable")]

    groups, start = [], 0
    for end, size in enumerate(sizes[order].tolist()):
        count = end - start
        over_budget = max_tokens is not None and (count + 1) * size > max_tokens
        if count and (over_budget or count == batch_size):
            groups.append(order[start:end])
            start = end
    if len(order):
        groups.append(order[start:])
    return groups if rng is None else [groups[index] for index in rng.permutation(len(groups))]


class Batches(Sequence[Batch]):
    """One rank's batches for one pass, collated on access: `DataLoader(it, batch_size=None)`."""

    def __init__(self, split: Split, groups: list[np.ndarray], share: slice = slice(None)) -> None:
        self.split = split
        self.groups = groups
        self.share = share

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: Any) -> Any:
        group = self.groups[index]
        return self.split.collate(group[self.share])._replace(global_size=len(group))
