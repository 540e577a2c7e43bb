# For an image at each position: a convolutional network.
defaults:
  - layer: chain
  - _self_

featurizer:
  _target_: m3n_torch.data.featurizers.Dense
encoder:
  _target_: m3n_torch.nn.encoders.ImageCNN
  channels: [32, 64]
  hidden_size: 256
  dropout: 0.3
  distortion: 0.0
