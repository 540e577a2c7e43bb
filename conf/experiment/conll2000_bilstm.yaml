# @package _global_
# A chunker over words, spellings and part-of-speech tags, with no pretrained embeddings.
defaults:
  - override /data: conll2000
  - override /model: char_bilstm

data:
  val_fraction: 0.05
model:
  encoder:
    num_layers: 2
optimizer:
  lr: 5e-3
trainer:
  max_epochs: 10
  gradient_clip_val: 5.0
