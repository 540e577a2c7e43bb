# Optuna on the validation score. Needs the `sweeps` extra.
defaults:
  - optuna

direction: maximize
n_trials: 20
n_jobs: 1
# The same storage and name continue a search.
storage: sqlite:///search.db
study_name: ${oc.select:hydra.runtime.choices.experiment,default}
