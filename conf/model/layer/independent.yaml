# No transition scores. With data.constrain=false and loss=log, this is cross-entropy.
_target_: m3n_torch.nn.IndependentLayer
