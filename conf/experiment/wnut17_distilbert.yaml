# @package _global_
# DistilBERT fine-tuned for rare named entities. Half of it, for one epoch, suits a CPU.
defaults:
  - override /data: wnut17
  - override /model: transformer

data:
  batch_size: 16
  eval_max_tokens: 2048
model:
  encoder:
    frozen_layers: 3
optimizer:
  lr: 2e-4
  transition_lr: 1e-2
  warmup: 0.1
trainer:
  max_epochs: 1
  gradient_clip_val: 1.0
