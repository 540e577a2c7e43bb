# CoNLL-2000 phrase chunking, from words and part-of-speech tags.
defaults:
  - conll
  - _self_

dataset: conll2000
input_columns: [0, 1]
