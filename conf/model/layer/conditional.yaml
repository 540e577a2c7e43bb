# Transitions that depend on the encoder's output, which has this size.
_target_: m3n_torch.nn.ConditionalChainLayer
input_size: 64
