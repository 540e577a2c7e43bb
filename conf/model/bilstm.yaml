# For tokens: a bidirectional LSTM.
defaults:
  - layer: chain
  - _self_

featurizer:
  _target_: m3n_torch.data.featurizers.Vocabulary
  min_count: 2
  lowercase: false
  characters: false
encoder:
  _target_: m3n_torch.nn.encoders.BiLSTM
  embedding_size: 64
  hidden_size: 128
  num_layers: 1
  dropout: 0.3
  word_dropout: 0.05
