# Several runs at a time on this machine. Needs the `sweeps` extra.
defaults:
  - joblib

n_jobs: 2
