_target_: m3n_torch.nn.PointwiseLogLoss
