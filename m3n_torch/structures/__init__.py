"""Structures: batches of scores over a set of labelings."""

from m3n_torch.structures.chain import Chain

__all__ = ["Chain"]
