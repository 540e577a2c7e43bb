# @package _global_
# A convolutional network on each letter, with a chain over the word.
defaults:
  - override /data: ocr
  - override /model: image_cnn

data:
  val_fraction: 0
  batch_size: 16
model:
  encoder:
    channels: [24, 48]
    distortion: 0.1
optimizer:
  lr: 2e-3
  transition_lr: 0.1
trainer:
  max_epochs: 60
