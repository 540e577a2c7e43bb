# @package _global_
# DistilBERT fine-tuned for rare named entities. One epoch suits a CPU; give a GPU more.
defaults:
  - override /data: wnut17
  - override /model: transformer

data:
  batch_size: 16
  eval_max_tokens: 2048
model:
  encoder:
    train_embeddings: false
optimizer:
  lr: 1e-4
  transition_lr: 1e-2
  warmup: 0.1
trainer:
  max_epochs: 1
  gradient_clip_val: 1.0
