"""Layers that own a structure's parameters, the losses as modules, and encoders."""

from m3n_torch.nn import encoders
from m3n_torch.nn.chain import ChainLayer, ConditionalChainLayer, IndependentLayer
from m3n_torch.nn.losses import (
    ExpLoss,
    HingeLoss,
    LogLoss,
    PerceptronLoss,
    PointwiseExpLoss,
    PointwiseHingeLoss,
    PointwiseLogLoss,
    StructuredLoss,
)

__all__ = [
    "ChainLayer",
    "ConditionalChainLayer",
    "ExpLoss",
    "HingeLoss",
    "IndependentLayer",
    "LogLoss",
    "PerceptronLoss",
    "PointwiseExpLoss",
    "PointwiseHingeLoss",
    "PointwiseLogLoss",
    "StructuredLoss",
    "encoders",
]
