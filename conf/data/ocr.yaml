# Taskar's handwritten words.
defaults:
  - common/sequences
  - _self_
  - override /model@_global_.model: linear

_target_: m3n_torch.data.Handwriting
train_folds: [1]
# null for all the other folds.
test_folds: null
# Your own file to take the folds from; null for the published one.
folds_file: null
# Words of one length are often the same word, so they are not bucketed.
max_tokens: null
