# Several runs at a time on this machine. In a clone: pip install ".[sweeps]"
defaults:
  - joblib

n_jobs: 2
