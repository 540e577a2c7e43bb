# One JSON object per line, with a list of tokens and a list of tags.
defaults:
  - common/sequences
  - _self_
  - override /model@_global_.model: char_bilstm

_target_: m3n_torch.data.Jsonl
encoding: utf-8
input_keys: [tokens]
tag_key: tags
# The names that numbered tags stand for, such as [O,B-PER,I-PER].
tag_names: null
prediction_key: predicted
