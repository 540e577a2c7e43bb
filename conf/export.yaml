defaults:
  - from_checkpoint
  - _self_
  - override hydra/job_logging: console

# Ends in .onnx, or in .pt2 for torch.export.
output: ???
