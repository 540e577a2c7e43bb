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
    hidden_size: 160
    dropout: 0.4
    word_dropout: 0.1
optimizer:
  lr: 5e-3
  transition_lr: 2e-2
  weight_decay: 0.05
trainer:
  max_epochs: 14
  gradient_clip_val: 5.0
