# Restore the spaces in text: the Python language reference, or files of spaced sentences.
defaults:
  - common/sequences
  - _self_

_target_: m3n_torch.data.Segmentation
encoding: utf-8
scheme: BMES
