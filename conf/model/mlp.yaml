# For dense features: a multilayer perceptron.
defaults:
  - layer: chain
  - _self_

featurizer:
  _target_: m3n_torch.data.featurizers.Dense
encoder:
  _target_: m3n_torch.nn.encoders.MLP
  hidden_sizes: [256]
  dropout: 0.1
