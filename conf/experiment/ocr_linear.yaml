# @package _global_
# The linear M3N of Taskar, Guestrin and Koller (2003) on handwritten words.
defaults:
  - override /data: ocr
  - override /model: linear
  - override /optimizer: sgd

data:
  val_fraction: 0
  batch_size: 16
optimizer:
  C: 0.1
  lr: 0.5
trainer:
  max_epochs: 40
