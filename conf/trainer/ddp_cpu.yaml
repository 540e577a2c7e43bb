# Ranks on the CPU, to try a distributed job without GPUs.
defaults:
  - ddp

accelerator: cpu
devices: 2
