# Column files, or CoNLL-U if the name ends in .conllu; either may be gzipped.
defaults:
  - common/sequences
  - _self_
  - override /model@_global_.model: char_bilstm

_target_: m3n_torch.data.Conll
encoding: utf-8

# Column files. Columns count from 0, and -1 is the last.
input_columns: [0]
tag_column: -1
# Whether lines that start with # are comments: auto, true or false.
comments: auto
# tab, space, or auto to follow the first row.
separator: auto

# CoNLL-U.
input_fields: [form]
tag_field: upos
# Prediction adds Predicted= to misc. Any other field, such as upos, is replaced.
prediction_field: misc
