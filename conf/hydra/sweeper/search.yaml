# Optuna on the validation score. In a clone: pip install ".[sweeps]"
defaults:
  - optuna

direction: maximize
n_trials: 20
n_jobs: 1
storage: sqlite:///search.db
# The same options continue a search. Scores under other options do not compare.
study_name: m3n-train ${hydra.job.override_dirname}
