from m3n_torch.ops.chain.plain import *  # noqa: F403
