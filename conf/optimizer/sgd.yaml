# Minimises 0.5 |w|^2 + C * (sum of the examples' losses), with 1/t steps and averaging.
_target_: m3n_torch.training.optimizers.sgd
C: 0.1
# The size of the first step.
lr: 0.1
# The first step of the layer's parameters; null for `lr`.
transition_lr: null
# Step t weighs t^power in the average.
averaging_power: 3
