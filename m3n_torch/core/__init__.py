"""The structure protocol, costs, constraints and errors. Imports nothing else from the package."""

from m3n_torch.core.constraints import Constraints
from m3n_torch.core.labels import IGNORE
from m3n_torch.core.structure import Structure

__all__ = ["IGNORE", "Constraints", "Structure"]
