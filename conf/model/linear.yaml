# For dense features: one weight vector per label.
defaults:
  - layer: chain
  - _self_

featurizer:
  _target_: m3n_torch.data.featurizers.Dense
encoder:
  _target_: m3n_torch.nn.encoders.Linear
  bias: true
