_target_: m3n_torch.nn.ChainLayer
# Whether to learn scores for the first and the last label.
boundaries: true
