defaults:
  - from_checkpoint
  - _self_
  - override hydra/job_logging: console

# A labelled file. Without one, the split that the run itself had.
input: null
split: test
# A JSON file for the metrics.
output: null
# Settings of the data source to change: +data.encoding=latin-1
data: {}
trainer:
  accelerator: auto
  precision: 32-true
  enable_progress_bar: true
