# @package _global_
# A linear chunker on the usual windows of words and part-of-speech tags.
defaults:
  - override /data: conll2000
  - override /model: templates
  - override /optimizer: sgd

data:
  val_fraction: 0
model:
  featurizer:
    templates:
      - word[-2]
      - word[-1]
      - word[0]
      - word[1]
      - word[2]
      - word[-1]+word[0]
      - word[0]+word[1]
      - column[-2]
      - column[-1]
      - column[0]
      - column[1]
      - column[2]
      - column[-2]+column[-1]
      - column[-1]+column[0]
      - column[0]+column[1]
      - column[1]+column[2]
      - column[-2]+column[-1]+column[0]
      - column[-1]+column[0]+column[1]
      - column[0]+column[1]+column[2]
optimizer:
  C: 0.3
  lr: 1.0
trainer:
  max_epochs: 8
