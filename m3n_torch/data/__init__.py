"""Data sources: file formats, featurizers and batching."""

from m3n_torch.data.batching import Batch, Batches, Split
from m3n_torch.data.source import DataSource, Model

__all__ = ["Batch", "Batches", "DataSource", "Model", "Split"]
