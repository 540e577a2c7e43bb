# Dense feature sequences in .npz files.
defaults:
  - common/sequences
  - _self_

_target_: m3n_torch.data.Arrays
