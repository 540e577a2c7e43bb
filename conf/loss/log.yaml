# The CRF. With model/layer=independent it is cross-entropy.
_target_: m3n_torch.nn.LogLoss
