"""Costs: how wrong a labeling is, given the gold one."""

from m3n_torch.core.costs import Cost, Hamming, Matrix, PartCost, Parts, ZeroOne

__all__ = ["Cost", "Hamming", "Matrix", "PartCost", "Parts", "ZeroOne"]
