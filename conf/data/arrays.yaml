# Dense feature sequences in .npz files.
defaults:
  - common/sequences
  - _self_
  - override /model@_global_.model: linear

_target_: m3n_torch.data.Arrays
