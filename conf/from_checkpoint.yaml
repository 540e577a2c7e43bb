# Shared by the commands that start from a checkpoint.
checkpoint: ???
# The full names of `_target_`s from other packages that the checkpoint may call.
trust: []

# These commands leave no folder behind.
hydra:
  run:
    dir: .
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  output_subdir: null
