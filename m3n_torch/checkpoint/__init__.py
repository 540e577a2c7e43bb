"""Checkpoints that rebuild a model on their own, and run no code when loaded."""

from m3n_torch.checkpoint.predictor import Predictor, load

__all__ = ["Predictor", "load"]
