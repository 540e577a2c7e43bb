# For words: a bidirectional LSTM that also reads each word's spelling.
defaults:
  - bilstm
  - _self_

featurizer:
  lowercase: true
  characters: true
