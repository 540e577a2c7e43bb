# Margin rescaling with the Hamming cost: the M3N.
_target_: m3n_torch.nn.HingeLoss
