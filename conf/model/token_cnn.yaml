# For tokens: convolutions along the sequence.
defaults:
  - layer: chain
  - _self_

featurizer:
  _target_: m3n_torch.data.featurizers.Vocabulary
  min_count: 2
  lowercase: false
  characters: false
encoder:
  _target_: m3n_torch.nn.encoders.TokenCNN
  embedding_size: 32
  hidden_size: 96
  num_layers: 3
  kernel_size: 5
  dropout: 0.1
  word_dropout: 0.0
