# WNUT-17: rare named entities in social media.
defaults:
  - conll
  - _self_

dataset: wnut17
