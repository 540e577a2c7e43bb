_target_: m3n_torch.nn.LogLoss
cost:
  _target_: m3n_torch.costs.Hamming
# Towards 0, the loss becomes the hinge.
temperature: 1.0
