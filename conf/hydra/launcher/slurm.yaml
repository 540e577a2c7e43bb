# One SLURM job for each run, with a task for each rank. In a clone: pip install ".[sweeps]"
defaults:
  - submitit_slurm

nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 4
timeout_min: 240
# A job that times out is queued again this often. With resume=true it carries on.
max_num_timeout: 3
